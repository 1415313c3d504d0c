/* The SPANK hooks. In plugstack.conf:
 *
 *     optional /usr/lib/slurm-hetero/hetero.so service=HOST:PORT [SETTING=VALUE...]
 *
 * docs/configuration.md has the settings. An error from a hook on a compute node drains that node, so every
 * hook returns success.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <slurm/slurm.h>
#include <slurm/spank.h>

#include "hetero.h"
#include "submit.h"

static bool layer_failed, start_reported;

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

/* A file that the job shares with the agent. With no agent's folder to put it in, the script still has one to use. */
static void export_file(spank_t spank, const char *variable, const char *socket_path, const char *folder, uint32_t job,
			bool fresh)
{
	char path[PATH_MAX];
	uid_t owner;
	snprintf(path, sizeof(path), "%s.%s/%u", socket_path, folder, job);
	int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC | (fresh ? O_TRUNC : 0), 0600);
	bool made = fd >= 0 && spank_get_item(spank, S_JOB_UID, &owner) == ESPANK_SUCCESS && fchown(fd, owner, -1) == 0;
	if (fd >= 0)
		close(fd);
	spank_setenv(spank, variable, made ? path : "/dev/null", 1);
}

static bool export_layer(spank_t spank)
{
	char layer[PATH_MAX], others[PATH_MAX] = "", layers[2 * PATH_MAX];
	return find_layer(layer, sizeof(layer)) &&
	       spank_getenv(spank, "OPENCL_LAYERS", others, sizeof(others)) != ESPANK_NOSPACE &&
	       with_layer(layer, others, layers, sizeof(layers)) &&
	       spank_setenv(spank, "OPENCL_LAYERS", layers, 1) == ESPANK_SUCCESS;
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
	export_file(spank, "HETERO_PROGRESS", socket_path, "progress", job, step == SLURM_BATCH_SCRIPT);
	export_file(spank, "HETERO_NEIGHBOURS", socket_path, "neighbours", job, false);
	export_file(spank, "HETERO_KERNELS", socket_path, "kernels", job, step == SLURM_BATCH_SCRIPT);
	layer_failed = wants_layer && !export_layer(spank);
	/* Steps inherit the batch script's value, which spares slurmctld a call for each. */
	if (step != SLURM_BATCH_SCRIPT && job_variable(spank, "HETERO_DEVICE", device, sizeof(device)))
		return;
	if (!built_for_this_slurm() || !device_from_controller(job, device))
		guess_device(spank, list, device);
	spank_setenv(spank, "HETERO_DEVICE", device, 1);
}

static const char *agent_socket(int count, char **arguments)
{
	/* This is slurmd's environment, not the job's. It tells apart several slurmd on one host. */
	const char *path = getenv("HETERO_AGENT_SOCKET");
	return path ? path : setting(count, arguments, "agent=", "/run/slurm-hetero/agent.sock");
}

static void report(spank_t spank, const char *path, const char *event)
{
	uint32_t job;
	char app[MAX_APP_LENGTH + 1];
	if (spank_get_item(spank, S_JOB_ID, &job) == ESPANK_SUCCESS)
		tell_agent(path, event, job, job_variable(spank, IN_JOB(APP), app, sizeof(app)) ? app : NULL);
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
	if (layer_failed && spank_get_item(spank, S_TASK_ID, &task) == ESPANK_SUCCESS && task == 0)
		slurm_error("--hetero-opencl has no effect on this node. Ask an admin to install the OpenCL layer there");
	return ESPANK_SUCCESS;
}

int slurm_spank_task_post_fork(spank_t spank, int count, char **arguments)
{
	if (!start_reported)
		report(spank, agent_socket(count, arguments), "start");
	start_reported = true;
	return ESPANK_SUCCESS;
}

int slurm_spank_exit(spank_t spank, int count, char **arguments)
{
	const char *service = setting(count, arguments, "service=", NULL);
	if (start_reported)
		report(spank, agent_socket(count, arguments), "end");
	else if (may_be_marked() && service && spank_context() == S_CTX_ALLOCATOR)
		nudge_service(service);
	return ESPANK_SUCCESS;
}
