/* The SPANK hooks. In plugstack.conf:
 *
 *     optional /usr/lib/slurm-hetero/hetero.so service=HOST:PORT [SETTING=VALUE...]
 *
 * See docs/reference/configuration.md. An error from a hook on a compute node drains that node, so every
 * hook returns success.
 */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <slurm/slurm.h>
#include <slurm/spank.h>

#include "hetero.h"
#include "submit.h"

static bool layer_failed, start_reported;
static int output_socket = -1, worst_status = -1;

static struct job_file {
	const char *variable, *kind;
	char path[PATH_MAX];
	bool ends_with_step; /* or else the agent removes it */
} job_files[] = { { .variable = "HETERO_PROGRESS", .kind = "progress" },
		  { .variable = "HETERO_NEIGHBOURS", .kind = "neighbours" },
		  { .variable = "HETERO_KERNELS", .kind = "kernels" },
		  { 0 } };

static bool job_variable(spank_t spank, const char *name, char *value, int size)
{
	return spank_getenv(spank, name, value, size) == ESPANK_SUCCESS;
}

/* With slurmctld out of reach, name a device that the script said it can run on. */
static void guess_device(spank_t spank, const char *list, char device[DEVICE_SIZE])
{
	if (job_variable(spank, "SLURM_GPUS_ON_NODE", device, DEVICE_SIZE))
		strcpy(device, "gpu");
	else if (valid_device_list(list) && !list_allows_cpu(list))
		snprintf(device, DEVICE_SIZE, "%.3s", list);
	else
		strcpy(device, "cpu");
}

/* With no agent to share them with, the script still has files to use. */
static void export_files(spank_t spank, const char *socket_path, uint32_t job, bool is_batch)
{
	uid_t owner;
	bool has_owner = spank_get_item(spank, S_JOB_UID, &owner) == ESPANK_SUCCESS;
	for (struct job_file *file = job_files; file->variable; file++) {
		bool made = has_owner && name_job_file(socket_path, file->kind, job, file->path, sizeof(file->path)) &&
			    make_job_file(file->path, owner, is_batch);
		spank_setenv(spank, file->variable, made ? file->path : "/dev/null", 1);
		file->ends_with_step = made && is_batch;
	}
}

static bool export_layer(spank_t spank)
{
	char layer[PATH_MAX], others[PATH_MAX] = "", layers[2 * PATH_MAX];
	return find_layer(layer, sizeof(layer)) &&
	       spank_getenv(spank, "OPENCL_LAYERS", others, sizeof(others)) != ESPANK_NOSPACE &&
	       with_layer(layer, others, layers, sizeof(layers)) &&
	       spank_setenv(spank, "OPENCL_LAYERS", layers, 1) == ESPANK_SUCCESS;
}

/* A variant changes a job's CPUs for each task. Up to 24.11.0, Slurm leaves sbatch's number in one of the two variables
 * that name it, and srun then gives up. */
static void agree_on_cpus_per_task(spank_t spank)
{
	char cpus[8], before[512], after[sizeof(before) + sizeof(cpus)];
	if (!job_variable(spank, "SLURM_CPUS_PER_TASK", cpus, sizeof(cpus)) ||
	    !job_variable(spank, "SLURM_TRES_PER_TASK", before, sizeof(before)))
		return;
	for (const char *entry = before; entry; entry = strchr(entry, ',')) {
		entry += *entry == ',';
		if (strncmp(entry, "cpu:", 4) == 0 || strncmp(entry, "cpu=", 4) == 0) {
			snprintf(after, sizeof(after), "%.*s%s%s", (int)(entry + 4 - before), before, cpus,
				 entry + strcspn(entry, ","));
			spank_setenv(spank, "SLURM_TRES_PER_TASK", after, 1);
			return;
		}
	}
}

static void export_to_marked_job(spank_t spank, const char *socket_path)
{
	char list[MAX_LIST_LENGTH + 1] = "", device[DEVICE_SIZE], flag[2];
	uint32_t job, step;
	bool wants_layer = job_variable(spank, IN_JOB(OPENCL), flag, sizeof(flag));
	if (!(job_variable(spank, IN_JOB(AUTO), list, sizeof(list)) || wants_layer) ||
	    spank_get_item(spank, S_JOB_ID, &job) != ESPANK_SUCCESS ||
	    spank_get_item(spank, S_JOB_STEPID, &step) != ESPANK_SUCCESS)
		return;
	export_files(spank, socket_path, job, step == SLURM_BATCH_SCRIPT);
	if (step == SLURM_BATCH_SCRIPT)
		agree_on_cpus_per_task(spank);
	layer_failed = wants_layer && !export_layer(spank);
	/* Steps inherit the batch script's value, which spares slurmctld a call for each. */
	if (step != SLURM_BATCH_SCRIPT && job_variable(spank, "HETERO_DEVICE", device, sizeof(device)))
		return;
	uint64_t gpus = 0;
	if (!built_for_this_slurm() || !device_from_controller(job, list, device, &gpus))
		guess_device(spank, list, device);
	spank_setenv(spank, "HETERO_DEVICE", device, 1);
	char model[DEVICE_SIZE];
	if (model_of(device, gpus, socket_path, model))
		spank_setenv(spank, "HETERO_MODEL", model, 1);
	else /* it may have come from the job that submitted this one */
		spank_unsetenv(spank, "HETERO_MODEL");
}

static const char *agent_socket(int count, char **arguments)
{
	/* This is slurmd's environment, not the job's. It tells apart several slurmd on one host. */
	const char *path = getenv("HETERO_AGENT_SOCKET");
	return path ? path : setting(count, arguments, "agent=", "/run/slurm-hetero/agent.sock");
}

static bool is_batch_step(spank_t spank)
{
	uint32_t step;
	return spank_get_item(spank, S_JOB_STEPID, &step) == ESPANK_SUCCESS && step == SLURM_BATCH_SCRIPT;
}

static bool has_variable(spank_t spank, const char *name)
{
	char first[2];
	spank_err_t found = spank_getenv(spank, name, first, sizeof(first));
	return found == ESPANK_SUCCESS || found == ESPANK_NOSPACE;
}

static bool keeps_output_private(spank_t spank)
{
	char word[8];
	return job_variable(spank, "HETERO_READ_OUTPUT", word, sizeof(word)) &&
	       !(strcasecmp(word, "no") && strcasecmp(word, "off") && strcasecmp(word, "false") && strcmp(word, "0"));
}

static void report(spank_t spank, const char *path, const char *name, bool may_linger)
{
	int line[2] = { -1, -1 };
	may_linger = may_linger && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, line) == 0;
	char app[MAX_APP_LENGTH + 1];
	struct step_event event = {
		.name = name,
		.app = job_variable(spank, IN_JOB(APP), app, sizeof(app)) ? app : NULL,
		.is_batch = is_batch_step(spank),
		.is_marked = has_variable(spank, IN_JOB(AUTO)) || has_variable(spank, IN_JOB("HETERO_MARKED")),
		.status = worst_status,
		.output = output_socket,
		.answer = may_linger ? line[1] : -1,
	};
	bool told = spank_get_item(spank, S_JOB_ID, &event.job) == ESPANK_SUCCESS &&
		    spank_get_item(spank, S_JOB_UID, &event.owner) == ESPANK_SUCCESS && tell_agent(path, &event);
	if (!may_linger)
		return;
	close(line[1]);
	if (told)
		linger_if_told(line[0], event.job);
	close(line[0]);
}

/* Once one rank has died, the others are killed, or exit with an error of their own. */
static int gravity(int status)
{
	int signal = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128;
	return status <= 0 ? status : signal == SIGILL ? 3 : signal == SIGTERM || signal == SIGKILL ? 1 : 2;
}

int slurm_spank_init(spank_t spank, int count, char **arguments)
{
	(void)count, (void)arguments;
	register_options(spank);
	return ESPANK_SUCCESS;
}

int slurm_spank_init_post_opt(spank_t spank, int count, char **arguments)
{
	/* hetero.lua sets this for a job that the site marks. A job that is submitted from it must not inherit that. */
	if (spank_context() == S_CTX_ALLOCATOR)
		unsetenv(IN_JOB("HETERO_MARKED"));
	if (spank_remote(spank) == 1 && is_batch_step(spank) && !keeps_output_private(spank))
		output_socket = open_output_socket();
	if (spank_remote(spank) == 1)
		export_to_marked_job(spank, agent_socket(count, arguments));
	else if (spank_context() == S_CTX_ALLOCATOR || spank_context() == S_CTX_LOCAL)
		prepare_submission(spank, count, arguments);
	return ESPANK_SUCCESS;
}

/* Only here does a message reach the job's own output. */
int slurm_spank_task_init(spank_t spank, int count, char **arguments)
{
	(void)count, (void)arguments;
	int task;
	leave_output_in_socket();
	if (layer_failed && spank_get_item(spank, S_TASK_ID, &task) == ESPANK_SUCCESS && task == 0)
		slurm_error("--hetero-opencl has no effect on this node. Ask an admin to install the OpenCL layer there");
	return ESPANK_SUCCESS;
}

int slurm_spank_task_post_fork(spank_t spank, int count, char **arguments)
{
	if (!start_reported)
		report(spank, agent_socket(count, arguments), "start", false);
	start_reported = true;
	return ESPANK_SUCCESS;
}

int slurm_spank_task_exit(spank_t spank, int count, char **arguments)
{
	(void)count, (void)arguments;
	int status;
	if (spank_get_item(spank, S_TASK_EXIT_STATUS, &status) == ESPANK_SUCCESS && gravity(status) > gravity(worst_status))
		worst_status = status;
	return ESPANK_SUCCESS;
}

int slurm_spank_exit(spank_t spank, int count, char **arguments)
{
	const char *service = setting(count, arguments, "service=", NULL);
	if (start_reported)
		report(spank, agent_socket(count, arguments), "end",
		       is_batch_step(spank) && has_variable(spank, IN_JOB(RETRY)) && built_for_this_slurm());
	else if (may_be_marked() && service && spank_context() == S_CTX_ALLOCATOR)
		nudge_service(service);
	for (const struct job_file *file = job_files; file->variable; file++)
		if (file->ends_with_step)
			unlink(file->path);
	return ESPANK_SUCCESS;
}
