/* What a user may write in the --hetero options. hetero.lua checks the same rules again. */
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hetero.h"

static const char NAME_CHARACTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";

/* Returns the end of the device at the start of `text`, or NULL if there is none. */
static const char *skip_device(const char *text)
{
	if (strncmp(text, "cpu", 3) != 0 && strncmp(text, "gpu", 3) != 0 && strncmp(text, "phi", 3) != 0)
		return NULL;
	if (text[3] != ':')
		return text + 3;
	size_t model = strspn(text + 4, NAME_CHARACTERS);
	return model ? text + 4 + model : NULL;
}

bool valid_device_list(const char *list)
{
	if (strlen(list) > MAX_LIST_LENGTH)
		return false;
	const char *end = skip_device(list);
	while (end && *end == ',')
		end = skip_device(end + 1);
	return end && *end == '\0';
}

bool valid_app_name(const char *name)
{
	size_t length = strlen(name);
	return length > 0 && length <= MAX_APP_LENGTH && strspn(name, NAME_CHARACTERS) == length;
}

bool valid_size(const char *number)
{
	char *end;
	size_t length = strlen(number);
	if (length > MAX_SIZE_LENGTH || strspn(number, "0123456789.eE+-") != length)
		return false;
	double size = strtod(number, &end);
	return *end == '\0' && size >= 1e-30 && size <= 1e30;
}

static bool matches(const char *text, const char *pattern)
{
	regex_t compiled;
	if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) != 0)
		return false;
	bool found = regexec(&compiled, text, 0, NULL, 0) == 0;
	regfree(&compiled);
	return found;
}

bool valid_gpu_memory(const char *size)
{
	return matches(size, "^[1-9][0-9]{0,8}[MGTmgt][Bb]?$");
}

const char *variant_fault(const char *variant)
{
	static const struct {
		const char *key, *pattern, *fault;
	} KEYS[] = {
		{ ",cpus=", ",cpus=[1-9][0-9]{0,3}(,|$)", "cpus takes a number from 1 to 9999" },
		{ ",mem=", ",mem=[1-9][0-9]{0,8}[KMGTkmgt]?(,|$)", "mem takes a whole number above zero, with K, M, G or T" },
		{ ",time=", ",time=([0-9]{1,3}-)?[0-9]{1,6}(:[0-9]{1,2}){0,2}(,|$)", "time takes a limit as --time does" },
	};
	const char *keys = skip_device(variant);
	if (keys && strncmp(variant, "cpu", 3) == 0)
		return "give the job's needs on a CPU with --cpus-per-task, --mem and --time";
	if (!keys || *keys != ',' || strlen(variant) > MAX_VARIANT_LENGTH)
		return "give gpu, phi or a model such as gpu:a100, and then the job's needs there";
	if (!matches(keys, "^(,(cpus|mem|time)=[^,]*)+$"))
		return "valid keys are cpus, mem and time";
	for (size_t i = 0; i < sizeof(KEYS) / sizeof(*KEYS); i++) {
		const char *key = strstr(keys, KEYS[i].key);
		if (key && strstr(key + 1, KEYS[i].key))
			return "give each key once";
		if (key && !matches(keys, KEYS[i].pattern))
			return KEYS[i].fault;
	}
	return matches(keys, ",time=[0:-]+(,|$)") ? "time takes a limit above zero" : NULL;
}

bool list_has(const char *list, const char *name)
{
	size_t length = strlen(name);
	for (const char *at = strstr(list, name); at; at = strstr(at + 1, name))
		if ((at == list || at[-1] == ',') && (at[length] == ',' || !at[length]))
			return true;
	return false;
}

/* Whether the variant's device and one of the list's have a model in common. */
bool list_reaches(const char *list, const char *variant)
{
	char device[DEVICE_SIZE], kind[4];
	snprintf(device, sizeof(device), "%.*s", (int)strcspn(variant, ","), variant);
	snprintf(kind, sizeof(kind), "%.3s", variant);
	if (list_has(list, device) || list_has(list, kind))
		return true;
	return !device[3] && matches(list, kind[0] == 'g' ? "(^|,)gpu:" : "(^|,)phi:");
}

const char *setting(int count, char **arguments, const char *prefix, const char *fallback)
{
	for (int i = 0; i < count; i++)
		if (strncmp(arguments[i], prefix, strlen(prefix)) == 0)
			return arguments[i] + strlen(prefix);
	return fallback;
}

bool list_allows_cpu(const char *list)
{
	return strncmp(list, "cpu", 3) == 0 || strstr(list, ",cpu");
}
