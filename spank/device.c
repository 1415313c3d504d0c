/* Which device a job got. Its environment names neither a GPU's model nor a Phi, so ask slurmctld. */
#include <stdio.h>
#include <string.h>

#define SLURM_BACKWARD_COMPAT /* from 26.05, slurm_load_job takes a plain job id only with this */
#include <slurm/slurm.h>

#include "hetero.h"

#define CONTROLLER_MILLISECONDS 2000

static const struct {
	const char *gres, *kind;
} ACCELERATORS[] = { { "gpu", "gpu" }, { "shard", "gpu" }, { "mps", "gpu" }, { "phi", "phi" }, { "mic", "phi" } };

static const char *accelerator_kind(const char *name, size_t length)
{
	for (size_t i = 0; i < sizeof(ACCELERATORS) / sizeof(*ACCELERATORS); i++)
		if (strlen(ACCELERATORS[i].gres) == length && strncmp(name, ACCELERATORS[i].gres, length) == 0)
			return ACCELERATORS[i].kind;
	return NULL;
}

/* Commas inside parentheses, as in "(IDX:0,2)", do not end an entry. */
static const char *next_entry(const char *entry)
{
	for (int depth = 0; *entry; entry++) {
		depth += (*entry == '(') - (*entry == ')');
		if (*entry == ',' && depth == 0)
			return entry + 1;
	}
	return NULL;
}

/* `gres` is as in "nic:1,gpu:a100:2(IDX:0,2)", "gpu:1(IDX:0)", "gpu:(null):1" or "phi(CNT:1)". */
void device_from_gres(const char *gres, char device[DEVICE_SIZE])
{
	strcpy(device, "cpu");
	for (const char *entry = gres; entry; entry = next_entry(entry)) {
		size_t name = strcspn(entry, ":(,");
		const char *kind = accelerator_kind(entry, name);
		if (!kind)
			continue;
		const char *second = entry + name + (entry[name] == ':');
		size_t length = strcspn(second, ":(,");
		bool is_model = length > 0 && (second[length] == ':' || strspn(second, "0123456789") < length);
		snprintf(device, DEVICE_SIZE, is_model ? "%s:%.*s" : "%s", kind, (int)length, second);
		return;
	}
}

static void ask_controller(const void *job, int fd)
{
	uint32_t id = *(const uint32_t *)job;
	job_info_msg_t *reply;
	if (slurm_load_job(&reply, id, SHOW_ALL | SHOW_DETAIL) != SLURM_SUCCESS)
		return;
	/* An array's own id brings all of its tasks. */
	for (uint32_t i = 0; i < reply->record_count; i++) {
		const slurm_job_info_t *info = &reply->job_array[i];
		if (info->job_id != id)
			continue;
		char device[DEVICE_SIZE];
		device_from_gres(info->gres_detail_cnt ? info->gres_detail_str[0] : NULL, device);
		dprintf(fd, "%s", device);
		return;
	}
}

bool device_from_controller(uint32_t job, char device[DEVICE_SIZE])
{
	return run_with_deadline(ask_controller, &job, CONTROLLER_MILLISECONDS, device, DEVICE_SIZE) && device[0];
}
