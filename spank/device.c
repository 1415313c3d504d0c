/* Which device a job got. Its environment names neither a GPU's model nor a Phi, so ask slurmctld. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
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

/* The GPUs that an entry is on, as bits: from "(IDX:0,2-3)", or for shares from "(0/4,1/4)". */
static uint64_t gpus_of(const char *entry)
{
	const char *end = next_entry(entry), *at = strstr(entry, "(IDX:");
	bool listed = at && (!end || at < end);
	uint64_t gpus = 0;
	if (listed) {
		for (at += 4; *at == ':' || *at == ',';) {
			char *after;
			unsigned long first = strtoul(at + 1, &after, 10), last = first;
			if (after == at + 1)
				break;
			if (*after == '-')
				last = strtoul(after + 1, &after, 10);
			for (; first <= last && first < 64; first++)
				gpus |= UINT64_C(1) << first;
			at = after;
		}
		return gpus;
	}
	at = strchr(entry, '(');
	for (int gpu = 0; at && (!end || at < end) && (*at == '(' || *at == ',') && gpu < 64; gpu++) {
		char *after;
		if (strtoul(at + 1, &after, 10) && *after == '/')
			gpus |= UINT64_C(1) << gpu;
		at = after + strcspn(after, ",)");
	}
	return gpus;
}

/* Of the models in a node's GRES, those that have one of these GPUs. Returns how many. Without `in_order`, each entry
 * names its GPUs. */
static int models_with(uint64_t gpus, const char *node_gres, bool in_order, char device[DEVICE_SIZE])
{
	int found = 0;
	unsigned long next = 0;
	for (const char *entry = node_gres; entry; entry = next_entry(entry)) {
		if (strncmp(entry, "gpu:", 4) != 0)
			continue;
		uint64_t own = in_order ? 0 : gpus_of(entry);
		const char *count = entry + 4 + strcspn(entry + 4, ":(,");
		for (unsigned long left = in_order && *count == ':' ? strtoul(count + 1, NULL, 10) : 0; left && next < 64; left--)
			own |= UINT64_C(1) << next++;
		if (own & gpus && !found++)
			device_from_gres(entry, device);
	}
	return found;
}

static uint64_t gpus_in(const char *gres)
{
	uint64_t gpus = 0;
	for (const char *entry = gres; entry; entry = next_entry(entry)) {
		const char *kind = accelerator_kind(entry, strcspn(entry, ":(,"));
		gpus |= kind && strcmp(kind, "gpu") == 0 ? gpus_of(entry) : 0;
	}
	return gpus;
}

/* For a request without a model, Slurm names the node's first one, whichever GPU it gave. The GPU's index is right. */
void device_on_node(const char *gres, const char *node_has, const char *node_uses, char device[DEVICE_SIZE])
{
	uint64_t gpus = gpus_in(gres);
	device_from_gres(gres, device);
	/* A GPU of which only shares are in use is not among those that the node uses. */
	int models = models_with(gpus, node_uses, false, device);
	if ((models ? models : models_with(gpus, node_has, true, device)) > 1)
		strcpy(device, "gpu");
}

/* A job that takes a whole node gets its accelerators too. They are not its device unless it has asked or listed them. */
static bool is_unwanted(const char *device, const char *list, const slurm_job_info_t *job)
{
	const char *asked[] = { job->tres_per_node, job->tres_per_job, job->tres_per_task, job->tres_per_socket };
	char kind[4] = "";
	memcpy(kind, device, 3);
	for (size_t i = 0; i < sizeof(asked) / sizeof(*asked); i++)
		for (size_t j = 0; asked[i] && j < sizeof(ACCELERATORS) / sizeof(*ACCELERATORS); j++)
			if (strstr(asked[i], ACCELERATORS[j].gres))
				return false;
	return valid_device_list(list) && !list_reaches(list, kind);
}

struct question {
	uint32_t job;
	const char *list;
};

static void ask_controller(const void *input, int fd)
{
	const struct question *question = input;
	uint32_t id = question->job;
	job_info_msg_t *reply;
	if (slurm_load_job(&reply, id, SHOW_ALL | SHOW_DETAIL) != SLURM_SUCCESS)
		return;
	/* An array's own id brings all of its tasks. */
	for (uint32_t i = 0; i < reply->record_count; i++) {
		const slurm_job_info_t *info = &reply->job_array[i];
		if (info->job_id != id)
			continue;
		char device[DEVICE_SIZE];
		const char *gres = info->gres_detail_cnt ? info->gres_detail_str[0] : NULL;
		node_info_msg_t *nodes;
		device_from_gres(gres, device);
		if (is_unwanted(device, question->list, info))
			strcpy(device, "cpu");
		if (strncmp(device, "gpu", 3) == 0 && info->batch_host &&
		    slurm_load_node_single(&nodes, info->batch_host, SHOW_ALL | SHOW_DETAIL) == SLURM_SUCCESS &&
		    nodes->record_count)
			device_on_node(gres, nodes->node_array[0].gres, nodes->node_array[0].gres_used, device);
		dprintf(fd, "%llx %s", (unsigned long long)gpus_in(gres), device);
		return;
	}
}

bool device_from_controller(uint32_t job, const char *list, char device[DEVICE_SIZE], uint64_t *gpus)
{
	struct question question = { job, list };
	char answer[2 * DEVICE_SIZE], *rest;
	if (!run_with_deadline(ask_controller, &question, CONTROLLER_MILLISECONDS, answer, sizeof(answer)) || !answer[0])
		return false;
	*gpus = strtoull(answer, &rest, 16);
	return snprintf(device, DEVICE_SIZE, "%s", rest + (*rest == ' ')) > 0;
}

/* The file has the processor's model on its first line. Then comes each GPU's, or one for all of them. */
static bool model_from_agent(FILE *file, bool is_cpu, uint64_t gpus, char model[DEVICE_SIZE])
{
	char line[DEVICE_SIZE];
	int index = 0;
	if (!fgets(model, DEVICE_SIZE, file))
		return false;
	for (bool is_own = false; !is_cpu && index < 64 && fgets(line, sizeof(line), file); index++) {
		bool has_it = !gpus || gpus >> index & 1;
		if (has_it && is_own && strcmp(line, model) != 0)
			return false;
		if (!is_own)
			strcpy(model, line);
		is_own |= has_it;
	}
	model[strcspn(model, "\n")] = '\0';
	return model[0] && (is_cpu || index > 0);
}

bool model_of(const char *device, uint64_t gpus, const char *socket_path, char model[DEVICE_SIZE])
{
	char path[PATH_MAX];
	snprintf(path, sizeof(path), "%s.models", socket_path);
	FILE *file = strncmp(device, "phi", 3) != 0 ? fopen(path, "re") : NULL;
	bool is_known = file && model_from_agent(file, strcmp(device, "cpu") == 0, gpus, model);
	if (file)
		fclose(file);
	return is_known || (device[3] == ':' && strcpy(model, device + 4));
}
