/* Which of its own options sbatch was given. Neither SPANK nor job_submit.lua is shown them, and some leave no trace
 * in squeue. So ask sbatch as Slurm's cli_filter plugins do, which covers the command line, the script and the
 * environment alike. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "hetero.h"
#include "submit.h"

typedef bool (*next_option_f)(void *options, char **name, char **value, size_t *state);
typedef bool (*reset_option_f)(void *options, const char *name);
typedef int (*set_option_f)(void *options, const char *name, const char *value, bool early);

struct names {
	char *text;
	size_t size;
};

bool each_option_given(take_option_f take, void *context)
{
	void *options = dlsym(RTLD_DEFAULT, "opt");
	next_option_f next = (next_option_f)dlsym(RTLD_DEFAULT, "slurm_option_get_next_set");
	void (*release)(void **) = (void (*)(void **))dlsym(RTLD_DEFAULT, "slurm_xfree");
	char *name, *value;
	size_t state = 0;
	bool taken = options && next && release;
	while (taken && next(options, &name, &value, &state)) {
		taken = take(name, value, context);
		release((void **)&name);
		release((void **)&value);
	}
	return taken;
}

static bool add_name(const char *name, const char *value, void *context)
{
	(void)value;
	struct names *names = context;
	size_t used = strlen(names->text);
	return used + (size_t)snprintf(names->text + used, names->size - used, used ? ",%s" : "%s", name) < names->size;
}

bool options_given(char *names, size_t size)
{
	names[0] = '\0';
	return each_option_given(add_name, &(struct names){ names, size });
}

bool set_option(const char *name, const char *value)
{
	void *options = dlsym(RTLD_DEFAULT, "opt");
	set_option_f set = (set_option_f)dlsym(RTLD_DEFAULT, "slurm_option_set");
	return options && set && set(options, name, value, false) == 0;
}

static bool copy_exclusion(const char *name, const char *value, void *copy)
{
	if (value && strcmp(name, "exclude") == 0)
		*(char **)copy = strdup(value);
	return true;
}

char *exclusion_given(void)
{
	char *copy = NULL;
	each_option_given(copy_exclusion, &copy);
	return copy;
}

void set_exclusion(const char *hosts)
{
	void *options = dlsym(RTLD_DEFAULT, "opt");
	reset_option_f reset = (reset_option_f)dlsym(RTLD_DEFAULT, "slurm_option_reset");
	if (hosts)
		set_option("exclude", hosts);
	else if (options && reset)
		reset(options, "exclude");
}
