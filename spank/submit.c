/* The options of sbatch, srun and salloc, and what those pass on to hetero.lua. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hetero.h"
#include "submit.h"

#define NO_LIST "known"
#define MOST_VARIANTS 8
#define LIMITS_MILLISECONDS 60000
#define ADVICE_MILLISECONDS "900"

/* Where Slurm keeps our options for child jobs, in which they would override the child's own #SBATCH lines. */
#define SLURMS_COPY(option) "_SLURM_SPANK_OPTION_hetero_hetero_" option

/* A bad request is refused by exiting, since Slurm ignores an error from an optional plugin's hook. */
#define REFUSE(...) (slurm_error(__VA_ARGS__), exit(1))

static char devices[MAX_LIST_LENGTH + 1];
static char app[MAX_APP_LENGTH + 1];
static char work_size[MAX_SIZE_LENGTH + 1];
static char gpu_memory[MAX_SIZE_LENGTH + 1];
static char variants[MOST_VARIANTS][MAX_VARIANT_LENGTH + 1];
static bool opencl, retry, opted_out, offered_to_site;

/* scrontab takes a plugin's options, but passes none on. And slurmctld lets nobody change a job from a crontab. */
static bool refused_in_crontab(void)
{
	if (strcmp(program_invocation_short_name, "scrontab") != 0)
		return false;
	slurm_error("the --hetero options cannot work in #SCRON lines, since Slurm lets nothing change such a job. "
		    "Let the entry run sbatch, and give the options to that");
	return true;
}

static int take_devices(int value, const char *list, int remote)
{
	(void)value;
	if (remote)
		return ESPANK_SUCCESS;
	opted_out = list && strcmp(list, "off") == 0;
	if (!opted_out && refused_in_crontab())
		return -1;
	if (list && !opted_out && !valid_device_list(list)) {
		slurm_error("--hetero-auto takes off, or devices joined by commas, at most %d characters. "
			    "Valid devices: cpu, gpu, phi, or a model such as cpu:rome or gpu:a100", MAX_LIST_LENGTH);
		return -1;
	}
	strcpy(devices, opted_out ? "" : list ? list : NO_LIST);
	return ESPANK_SUCCESS;
}

static int take_app(int value, const char *name, int remote)
{
	(void)value;
	if (remote)
		return ESPANK_SUCCESS;
	if (refused_in_crontab())
		return -1;
	if (!name || !valid_app_name(name)) {
		slurm_error("--hetero-app takes a name of 1 to %d characters. "
			    "Valid characters: letters, digits, '.', '_' and '-'", MAX_APP_LENGTH);
		return -1;
	}
	strcpy(app, name);
	return ESPANK_SUCCESS;
}

static int take_size(int value, const char *number, int remote)
{
	(void)value;
	if (remote)
		return ESPANK_SUCCESS;
	if (refused_in_crontab())
		return -1;
	if (!number || !valid_size(number)) {
		slurm_error("--hetero-size takes a number above zero with no unit, such as 250, 0.5 or 2e6");
		return -1;
	}
	strcpy(work_size, number);
	return ESPANK_SUCCESS;
}

static int take_gpu_memory(int value, const char *size, int remote)
{
	(void)value;
	if (remote)
		return ESPANK_SUCCESS;
	if (refused_in_crontab())
		return -1;
	if (!size || !valid_gpu_memory(size)) {
		slurm_error("--hetero-gpu-mem takes a whole number with the unit M, G or T, such as 40G");
		return -1;
	}
	strcpy(gpu_memory, size);
	return ESPANK_SUCCESS;
}

/* A later one for the same device replaces the earlier, as the command line does the script's. */
static int take_variant(int value, const char *text, int remote)
{
	(void)value;
	if (remote)
		return ESPANK_SUCCESS;
	if (refused_in_crontab())
		return -1;
	const char *fault = variant_fault(text ? text : "");
	for (int i = 0; !fault && i < MOST_VARIANTS; i++) {
		if (!variants[i][0] || strncmp(variants[i], text, strcspn(text, ",") + 1) == 0) {
			strcpy(variants[i], text);
			return ESPANK_SUCCESS;
		}
	}
	slurm_error("--hetero-variant: %s. An example is --hetero-variant=gpu,cpus=4,mem=16G,time=2:00:00",
		    fault ? fault : "give at most 8");
	return -1;
}

static int take_opencl(int value, const char *argument, int remote)
{
	(void)value, (void)argument;
	if (!remote && refused_in_crontab())
		return -1;
	opencl = true;
	return ESPANK_SUCCESS;
}

static int take_retry(int value, const char *argument, int remote)
{
	(void)value, (void)argument;
	if (!remote && refused_in_crontab())
		return -1;
	retry = true;
	return ESPANK_SUCCESS;
}

static struct spank_option options[] = {
	{ "hetero-auto", "LIST", "Choose this job's node and device. LIST is the devices that the script can "
				 "run on, such as cpu,gpu,phi or gpu:a100, or else off.", 2, 0, take_devices },
	{ "hetero-app", "NAME", "Say which app this job runs, for slurm-hetero's predictions.", 1, 0, take_app },
	{ "hetero-size", "NUMBER", "Say how much work this job is, in any unit that its app keeps to.", 1, 0, take_size },
	{ "hetero-gpu-mem", "SIZE", "Take any GPU or MIG slice with this much memory, such as 40G.", 1, 0, take_gpu_memory },
	{ "hetero-variant", "DEVICE,KEY=VALUE", "Say what this job needs if it is moved to DEVICE, such as "
						"gpu,cpus=4,mem=16G,time=2:00:00.", 1, 0, take_variant },
	{ "hetero-retry", NULL, "Run this batch job once more, from its start, on another device if this one fails it.", 0, 0,
	  take_retry },
	{ "hetero-opencl", NULL, "Show OpenCL programs only the device that this job was given.", 0, 0, take_opencl },
};

void register_options(spank_t spank)
{
	for (size_t i = 0; i < sizeof(options) / sizeof(*options); i++)
		spank_option_register(spank, &options[i]);
}

bool may_be_marked(void)
{
	return devices[0] || offered_to_site;
}

static bool is_sbatch(void)
{
	return strcmp(program_invocation_short_name, "srun") != 0 && strcmp(program_invocation_short_name, "salloc") != 0 &&
	       spank_context() == S_CTX_ALLOCATOR;
}

static void pass_options_on(spank_t spank, char names[MAX_OPTIONS_LENGTH + 1])
{
	if (built_for_this_slurm() && options_given(names, MAX_OPTIONS_LENGTH + 1))
		spank_job_control_setenv(spank, "HETERO_OPTIONS", names, 1);
}

static void check_variant(const char *variant, const char *names)
{
	static const char *const CLASHES[][2] = {
		{ ",cpus=", "cpus-per-gpu" }, { ",cpus=", "mincpus" }, { ",mem=", "mem-per-gpu" }, { ",time=", "time-min" },
	};
	int length = (int)strcspn(variant, ",");
	if (!devices[0])
		REFUSE("--hetero-variant applies only to a job that may be moved. Add --hetero-auto=cpu,%.*s", length, variant);
	if (strcmp(devices, NO_LIST) != 0 && !list_reaches(devices, variant))
		REFUSE("--hetero-variant names %.*s. Add that to the list of --hetero-auto", length, variant);
	for (size_t i = 0; i < sizeof(CLASHES) / sizeof(*CLASHES); i++)
		if (strstr(variant, CLASHES[i][0]) && list_has(names, CLASHES[i][1]))
			REFUSE("--hetero-variant cannot replace --%s. Drop that, or the variant's %s", CLASHES[i][1],
			       CLASHES[i][0] + 1);
}

static void pass_variants_on(spank_t spank, const char *names)
{
	char all[sizeof(variants) + 1] = "";
	for (int i = 0; i < MOST_VARIANTS && variants[i][0]; i++) {
		check_variant(variants[i], names);
		strcat(strcat(all, i ? "+" : ""), variants[i]);
	}
	if (all[0])
		spank_job_control_setenv(spank, "HETERO_VARIANTS", all, 1);
}

/* Only slurmctld knows a job's default partition, account and QOS, so hetero.lua does the matching. */
static void offer_to_site(spank_t spank, int count, char **arguments)
{
	static const char *const KEYS[][2] = { { "default_partitions=", "HETERO_DEFAULT_PARTITIONS" },
					       { "default_accounts=", "HETERO_DEFAULT_ACCOUNTS" },
					       { "default_qos=", "HETERO_DEFAULT_QOS" } };
	for (size_t i = 0; i < sizeof(KEYS) / sizeof(*KEYS); i++) {
		const char *names = setting(count, arguments, KEYS[i][0], NULL);
		if (names && spank_job_control_setenv(spank, KEYS[i][1], names, 1) == ESPANK_SUCCESS)
			offered_to_site = true;
	}
}

/* Only then does a list change the job's request, and only then is it worth starting Python. */
static bool has_model_to_keep_to(void)
{
	char names[MAX_OPTIONS_LENGTH + 1];
	return strchr(devices, ':') && built_for_this_slurm() && options_given(names, sizeof(names)) &&
	       (strstr(devices, "cpu:") || strstr(names, "gres") || strstr(names, "gpu") || strstr(names, "tres-per-task"));
}

/* With no answer, hetero.lua keeps the job to its list's first GRES type. Each part of a heterogeneous job has its own
 * size and exclusions, but Slurm hands --exclude on from one part to the next. */
static void keep_to_limits(spank_t spank, const char *command, const char *const *words)
{
	static char *own, *with_ours;
	char *inherited = with_ours ? exclusion_given() : NULL;
	if (inherited && strcmp(inherited, with_ours) == 0)
		set_exclusion(own);
	free(inherited), free(own), free(with_ours);
	own = with_ours = NULL;
	spank_job_control_unsetenv(spank, "HETERO_NARROWED");
	spank_job_control_unsetenv(spank, "HETERO_GPU_MODELS");
	if (!gpu_memory[0] && !has_model_to_keep_to())
		return;
	own = built_for_this_slurm() ? exclusion_given() : NULL;
	if (run_hook(spank, command, words, LIMITS_MILLISECONDS))
		with_ours = exclusion_given();
	else if (gpu_memory[0])
		REFUSE("--hetero-gpu-mem needs the command %s, which did not answer. Ask for a GPU by its model, and "
		       "tell an admin", command);
	gpu_memory[0] = '\0';
}

static void ask_hooks(spank_t spank, int count, char **arguments, bool wants_advice)
{
	const char *command = setting(count, arguments, "command=", "slurm-hetero");
	const char *words[] = { "ask", "gpu-memory", "size", gpu_memory, "devices", devices, "app", app, "work", work_size,
				"models", setting(count, arguments, "gpu_memory=", ""),
				"service", setting(count, arguments, "service=", ""), NULL };
	keep_to_limits(spank, command, words);
	words[1] = "node";
	int milliseconds = atoi(setting(count, arguments, "interactive_ms=", ADVICE_MILLISECONDS));
	if (wants_advice && milliseconds > 0 && !run_hook(spank, command, words, milliseconds))
		slurm_info("--hetero-auto: Slurm chooses the node, since %s gave no answer in %d ms", command, milliseconds);
}

/* Slurm would empty the first attempt's output. The option is one job's own, so no job inherits it. */
static void pass_retry_on(spank_t spank, const char *names)
{
	if (!is_sbatch())
		REFUSE("--hetero-retry is for sbatch, since Slurm can requeue only a batch job. Drop it, or use sbatch");
	bool forbidden = list_has(names, "no-requeue") && !list_has(names, "requeue");
	if (names[0] && !forbidden && (list_has(names, "open-mode") || set_option("open-mode", "append")))
		spank_job_control_setenv(spank, RETRY, "1", 1);
}

/* A job submitted from inside a marked job inherits the bare flags, and nothing else. */
void prepare_submission(spank_t spank, int count, char **arguments)
{
	static const char *const NOT_INHERITED[] = { SLURMS_COPY("auto"), SLURMS_COPY("app"), SLURMS_COPY("size"),
						     SLURMS_COPY("gpu_mem"), SLURMS_COPY("variant"), SLURMS_COPY("retry") };
	bool is_step = spank_context() == S_CTX_LOCAL && getenv("SLURM_JOB_ID");
	if (retry && !devices[0] && !opted_out && is_sbatch())
		strcpy(devices, NO_LIST);
	if (!is_step)
		ask_hooks(spank, count, arguments, devices[0] && !is_sbatch());
	if (opted_out)
		unsetenv(IN_JOB(AUTO));
	if (!devices[0] && getenv(IN_JOB(AUTO)))
		strcpy(devices, NO_LIST);
	for (size_t i = 0; i < sizeof(NOT_INHERITED) / sizeof(*NOT_INHERITED); i++)
		spank_job_control_unsetenv(spank, NOT_INHERITED[i]);
	if (spank_context() == S_CTX_ALLOCATOR)
		unsetenv(IN_JOB(APP)), unsetenv(IN_JOB(RETRY));

	/* sbatch copies job control variables into the job's environment, but srun does not. */
	if (app[0]) {
		spank_job_control_setenv(spank, APP, app, 1);
		setenv(IN_JOB(APP), app, 1);
	}
	if (devices[0]) {
		/* A job that cannot be marked still keeps to its list. */
		spank_job_control_setenv(spank, built_for_this_slurm() ? AUTO : "HETERO_LIST", devices, 1);
		setenv(IN_JOB(AUTO), devices, 1);
	} else if (!opted_out && is_sbatch() && built_for_this_slurm()) {
		offer_to_site(spank, count, arguments);
	}
	if (work_size[0])
		spank_job_control_setenv(spank, "HETERO_SIZE", work_size, 1);
	char names[MAX_OPTIONS_LENGTH + 1] = "";
	if (may_be_marked())
		pass_options_on(spank, names);
	if (!opted_out)
		pass_variants_on(spank, names);
	if (retry && !opted_out)
		pass_retry_on(spank, names);
	if (opencl || getenv(IN_JOB(OPENCL))) {
		spank_job_control_setenv(spank, OPENCL, "1", 1);
		setenv(IN_JOB(OPENCL), "1", 1);
	}
	/* Like --gres, a list is for one part of a heterogeneous job. */
	if (devices[0])
		strcpy(devices, NO_LIST);
}
