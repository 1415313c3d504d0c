/* Keeps Slurm from learning that a --hetero-retry job's script has ended, while the service may yet requeue it.
 * After that, its dependents would have been told.
 *
 * A node is drained if a step outlives its kill by UnkillableStepTimeout. So this ends as soon as slurmctld does not
 * say, in time, that the job runs, and well within that timeout in any case. */
#include <dlfcn.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SLURM_BACKWARD_COMPAT /* as in device.c */
#include <slurm/slurm.h>

#include "hetero.h"

#define AGENT_MILLISECONDS 4000
#define CONTROLLER_MILLISECONDS 2000
#define PAUSE_MILLISECONDS 1000
#define MOST_MILLISECONDS 30000
#define LIMIT_MARGIN_SECONDS 5 /* or the wait itself could make a timeout of the job */

static bool may_be_rescued(const slurm_job_info_t *job)
{
	const char *mark = job->admin_comment ? strstr(job->admin_comment, "hetero1:") : NULL;
	return (job->job_state & JOB_STATE_BASE) == JOB_RUNNING && job->requeue &&
	       job->end_time > time(NULL) + LIMIT_MARGIN_SECONDS && mark && strstr(mark, "retry=1") &&
	       (!strstr(mark, "rescued_from=") || strstr(mark, "unfit="));
}

static void ask_controller(const void *job, int fd)
{
	uint32_t id = *(const uint32_t *)job;
	job_info_msg_t *reply;
	if (slurm_load_job(&reply, id, SHOW_ALL) != SLURM_SUCCESS)
		return;
	for (uint32_t i = 0; i < reply->record_count; i++)
		if (reply->job_array[i].job_id == id && may_be_rescued(&reply->job_array[i]))
			dprintf(fd, "y");
}

static int most_milliseconds(void)
{
	const slurm_conf_t *settings = dlsym(RTLD_DEFAULT, "slurm_conf");
	int half_of_timeout = settings ? 500 * settings->unkillable_timeout : 0;
	return half_of_timeout && half_of_timeout < MOST_MILLISECONDS ? half_of_timeout : MOST_MILLISECONDS;
}

void linger_if_told(int agent, uint32_t job)
{
	char answer[4];
	int64_t deadline = now_milliseconds() + most_milliseconds();
	if (poll(&(struct pollfd){ .fd = agent, .events = POLLIN }, 1, AGENT_MILLISECONDS) <= 0 || read(agent, answer, 1) != 1)
		return;
	while (now_milliseconds() < deadline &&
	       run_with_deadline(ask_controller, &job, CONTROLLER_MILLISECONDS, answer, sizeof(answer)) && answer[0])
		poll(NULL, 0, PAUSE_MILLISECONDS);
}
