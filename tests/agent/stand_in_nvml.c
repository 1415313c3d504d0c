/* A stand-in for libnvidia-ml. Each GPU is a folder under $GPUS, each MIG part a folder in that, each answer a file. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, UNINITIALIZED, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL, VERSION_MISMATCH = 18 };
typedef unsigned long long wide;
typedef const char *device;
struct memory { wide total, free, used; };
struct process { unsigned pid; wide bytes; unsigned gpu_instance, compute_instance; };
struct sample { unsigned pid; wide time; unsigned kernels, memory, encoder, decoder; };
struct field { unsigned id, scope; long long time, latency; int type, result; wide value; };

static FILE *control; /* held as the real library holds /dev/nvidiactl */
static wide values[64];
static unsigned count;

static int load(device folder, const char *name)
{
	char path[4096];
	snprintf(path, sizeof(path), "%s/%s", folder, name);
	FILE *file = fopen(path, "r");
	for (count = 0; file && count < 64 && fscanf(file, "%llu", &values[count]) == 1;)
		count++;
	return file && !fclose(file);
}

static int ask(device gpu, const char *name)
{
	return !control ? UNINITIALIZED : load(gpu, "error") ? (int)values[0] : load(gpu, name) ? OK : NOT_SUPPORTED;
}

static int one(device gpu, const char *name, unsigned index, unsigned *out)
{
	int result = ask(gpu, name);
	*out = values[index];
	return result;
}

static int open_folder(const char *parent, const char *name, device *out)
{
	char *path;
	if (asprintf(&path, "%s/%s", parent, name) < 0 || access(path, F_OK))
		return NOT_FOUND;
	*out = path;
	return !control ? UNINITIALIZED : load(path, "handle_error") ? (int)values[0] : OK;
}

static int list(device gpu, const char *name, unsigned *size, struct process *out)
{
	int result = ask(gpu, name);
	unsigned room = *size;
	if (result || (*size = count / 2) > room)
		return result ? result : TOO_SMALL;
	for (unsigned i = 0; i < *size; i++)
		out[i] = (struct process){ values[2 * i], values[2 * i + 1], -1, -1 };
	return OK;
}

int nvmlInitWithFlags(unsigned flags)
{
	while (load(getenv("GPUS"), "../slow"))
		usleep(1000);
	if (load(getenv("GPUS"), "../version") && values[0] != VERSION)
		return VERSION_MISMATCH;
	control = fopen(getenv("GPU_CONTROL"), "a");
	return OK;
}

int nvmlShutdown(void)
{
	int result = control ? fclose(control) : UNINITIALIZED;
	control = NULL;
	return result;
}

const char *nvmlErrorString(int result) { return "Another error"; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, device *out) { return open_folder(getenv("GPUS"), bus, out); }
int nvmlDeviceGetMaxMigDeviceCount(device gpu, unsigned *out) { return *out = 7, OK; }
int nvmlDeviceGetMigMode(device gpu, unsigned *now, unsigned *next) { return one(gpu, "mig", 0, now); }
int nvmlDeviceGetGpuInstanceId(device part, unsigned *out) { return one(part, "ids", 0, out); }
int nvmlDeviceGetComputeInstanceId(device part, unsigned *out) { return one(part, "ids", 1, out); }
int nvmlDeviceGetPowerUsage(device gpu, unsigned *out) { return one(gpu, "milliwatts", 0, out); }
int nvmlDeviceGetPcieThroughput(device gpu, int way, unsigned *out) { return one(gpu, "pcie", way, out); }

int nvmlDeviceGetName(device gpu, char *out, unsigned size)
{
	char path[4096];
	int result = ask(gpu, "name");
	snprintf(path, sizeof(path), "%s/name", gpu);
	FILE *file = result ? NULL : fopen(path, "r");
	if (file)
		fgets(out, size, file), fclose(file);
	return result;
}

int nvmlDeviceGetUtilizationRates(device gpu, unsigned out[2])
{
	return one(gpu, "percents", 0, &out[0]), one(gpu, "percents", 1, &out[1]);
}

int nvmlDeviceGetMigDeviceHandleByIndex(device gpu, unsigned index, device *out)
{
	return open_folder(gpu, (char[]){ '0' + index, 0 }, out);
}

int nvmlDeviceGetMemoryInfo(device gpu, struct memory *out)
{
	int result = ask(gpu, "memory");
	*out = (struct memory){ values[0], values[0] - values[1], values[1] };
	return result;
}

int nvmlDeviceGetComputeRunningProcesses_v3(device gpu, unsigned *size, struct process *out)
{
	return list(gpu, "processes", size, out);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(device gpu, unsigned *size, struct process *out)
{
	return list(gpu, "mps_clients", size, out);
}

int nvmlDeviceGetProcessUtilization(device gpu, struct sample *out, unsigned *size, wide since)
{
	int result = ask(gpu, "busy");
	*size = count / 2;
	if (result || !count || !out)
		return result ? result : count ? TOO_SMALL : NOT_FOUND;
	for (unsigned i = 0; i < *size; i++)
		out[i] = (struct sample){ values[2 * i], since + 1, values[2 * i + 1], 10 };
	return OK;
}

/* Only the kibibytes sent over all NVLinks together are offered. */
int nvmlDeviceGetFieldValues(device gpu, int size, struct field *fields)
{
	for (struct field *each = fields; each < fields + size; each++) {
		each->result = each->id == 138 && each->scope == -1u ? ask(gpu, "nvlink") : NOT_SUPPORTED;
		each->value = values[0];
	}
	return OK;
}
