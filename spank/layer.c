/* An OpenCL ICD layer that shows a program only the device that its job was given. See docs/reference/opencl.md.
 *
 * Putting that device first would not do: clpeak and hashcat use every device that they find.
 */
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>

#define MAX_PLATFORMS 32
#define MAX_DEVICES 128
#define KINDS (CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR)
#define ENTRIES_USED (offsetof(cl_icd_dispatch, clCreateContextFromType) / sizeof(void *) + 1)

struct device {
	cl_device_id id;
	cl_platform_id platform;
	cl_device_type type;
	cl_uint units;
	char name[256];
};

static const cl_icd_dispatch *next;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static cl_platform_id chosen_platform;
static cl_device_id chosen[MAX_DEVICES];
static cl_uint chosen_count;

static size_t list_devices(struct device *devices)
{
	cl_platform_id platforms[MAX_PLATFORMS];
	cl_uint platform_count;
	size_t count = 0;
	if (next->clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count) != CL_SUCCESS)
		return 0;
	for (cl_uint p = 0; p < platform_count && p < MAX_PLATFORMS; p++) {
		cl_device_id ids[MAX_DEVICES];
		cl_uint found;
		if (next->clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MAX_DEVICES, ids, &found) != CL_SUCCESS)
			continue;
		for (cl_uint i = 0; i < found && count < MAX_DEVICES; i++) {
			struct device *each = &devices[count++];
			*each = (struct device){ .id = ids[i], .platform = platforms[p] };
			next->clGetDeviceInfo(ids[i], CL_DEVICE_TYPE, sizeof(each->type), &each->type, NULL);
			next->clGetDeviceInfo(ids[i], CL_DEVICE_MAX_COMPUTE_UNITS, sizeof(each->units), &each->units, NULL);
			next->clGetDeviceInfo(ids[i], CL_DEVICE_NAME, sizeof(each->name) - 1, each->name, NULL);
		}
	}
	return count;
}

static bool matches(const struct device *device, cl_device_type type, const char *name)
{
	return (device->type & type) && strcasestr(device->name, name);
}

/* The largest match. A job may have several accelerators, but two CPU devices are the same cores. */
static bool take(const struct device *devices, size_t count, cl_device_type type, const char *name)
{
	const struct device *best = NULL;
	for (const struct device *each = devices; each < devices + count; each++)
		if (matches(each, type, name) && (!best || each->units > best->units))
			best = each;
	if (!best)
		return false;
	chosen_platform = best->platform;
	for (const struct device *each = devices; each < devices + count; each++) {
		bool alike = each->platform == best->platform && (each->type & KINDS) == (best->type & KINDS);
		if (each == best || (alike && !(best->type & CL_DEVICE_TYPE_CPU) && matches(each, type, name)))
			chosen[chosen_count++] = each->id;
	}
	return true;
}

static cl_device_type type_of(const char *device)
{
	if (strncmp(device, "gpu", 3) == 0)
		return CL_DEVICE_TYPE_GPU;
	return strncmp(device, "phi", 3) == 0 ? CL_DEVICE_TYPE_ACCELERATOR : CL_DEVICE_TYPE_CPU;
}

/* A name only chooses among what the job was given, which always includes its cores. */
static bool take_for(const char *device, const char *name)
{
	static struct device devices[MAX_DEVICES];
	size_t count = list_devices(devices);
	cl_device_type type = device[0] ? type_of(device) : KINDS;
	const char *model = strchr(device, ':');
	if (name[0])
		return take(devices, count, type, name) || take(devices, count, CL_DEVICE_TYPE_CPU, name);
	/* A site's name for a model need not be the driver's. A Knights Landing is its own host. */
	return (model && take(devices, count, type, model + 1)) || take(devices, count, type, "") ||
	       (type == CL_DEVICE_TYPE_ACCELERATOR && take(devices, count, CL_DEVICE_TYPE_CPU, ""));
}

static const char *variable(const char *name)
{
	const char *value = getenv(name);
	return value ? value : "";
}

static void choose(void)
{
	const char *device = variable("HETERO_DEVICE"), *name = variable("HETERO_OPENCL_DEVICE");
	if (name[0] && take_for(device, name))
		return;
	if (name[0])
		fprintf(stderr, "slurm-hetero: ignoring HETERO_OPENCL_DEVICE: no device of this job has \"%s\" in its name\n",
			name);
	if (device[0] && !take_for(device, ""))
		fprintf(stderr, "slurm-hetero: no OpenCL driver offers this job's %s, so the program sees every device\n",
			device);
}

/* Not at initialisation: a loader may not be called from there. */
static bool has_choice(void)
{
	pthread_once(&once, choose);
	return chosen_count > 0;
}

/* Many programs ask for a GPU and nothing else, so any kind is answered with the job's device. */
static bool is_ordinary(cl_device_type type)
{
	return type & (KINDS | CL_DEVICE_TYPE_DEFAULT);
}

static cl_uint count_for(cl_device_type type)
{
	return type == CL_DEVICE_TYPE_DEFAULT ? 1 : chosen_count;
}

static cl_int CL_API_CALL get_platforms(cl_uint room, cl_platform_id *platforms, cl_uint *count)
{
	if (!has_choice())
		return next->clGetPlatformIDs(room, platforms, count);
	if (platforms ? room == 0 : !count)
		return CL_INVALID_VALUE;
	if (platforms)
		platforms[0] = chosen_platform;
	if (count)
		*count = 1;
	return CL_SUCCESS;
}

static cl_int CL_API_CALL get_platform_info(cl_platform_id platform, cl_platform_info name, size_t size, void *value,
					    size_t *used)
{
	return next->clGetPlatformInfo(!platform && has_choice() ? chosen_platform : platform, name, size, value, used);
}

static cl_int CL_API_CALL get_devices(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *devices,
				      cl_uint *count)
{
	if (!has_choice() || !is_ordinary(type) || (platform && platform != chosen_platform))
		return next->clGetDeviceIDs(platform, type, room, devices, count);
	if (devices ? room == 0 : !count)
		return CL_INVALID_VALUE;
	for (cl_uint i = 0; devices && i < room && i < count_for(type); i++)
		devices[i] = chosen[i];
	if (count)
		*count = count_for(type);
	return CL_SUCCESS;
}

/* A driver finds these devices by itself, without clGetDeviceIDs. */
static cl_context CL_API_CALL context_from_type(const cl_context_properties *properties, cl_device_type type,
						void(CL_CALLBACK *notify)(const char *, const void *, size_t, void *),
						void *user_data, cl_int *error)
{
	if (!has_choice() || !is_ordinary(type))
		return next->clCreateContextFromType(properties, type, notify, user_data, error);
	return next->clCreateContext(properties, count_for(type), chosen, notify, user_data, error);
}

static cl_int answer(const void *value, size_t size, size_t room, void *out, size_t *used)
{
	if (out && room < size)
		return CL_INVALID_VALUE;
	if (out)
		memcpy(out, value, size);
	if (used)
		*used = size;
	return CL_SUCCESS;
}

CL_API_ENTRY cl_int CL_API_CALL clGetLayerInfo(cl_layer_info name, size_t room, void *out, size_t *used)
{
	static const cl_layer_api_version version = CL_LAYER_API_VERSION_100;
	static const char title[] = "slurm-hetero";
	if (name == CL_LAYER_API_VERSION)
		return answer(&version, sizeof(version), room, out, used);
	return name == CL_LAYER_NAME ? answer(title, sizeof(title), room, out, used) : CL_INVALID_VALUE;
}

/* The loader passes on every call for which the table has no entry. */
CL_API_ENTRY cl_int CL_API_CALL clInitLayer(cl_uint entries, const cl_icd_dispatch *target, cl_uint *own_entries,
					    const cl_icd_dispatch **own)
{
	static const cl_icd_dispatch table = {
		.clGetPlatformIDs = get_platforms,
		.clGetPlatformInfo = get_platform_info,
		.clGetDeviceIDs = get_devices,
		.clCreateContextFromType = context_from_type,
	};
	if (!target || !own_entries || !own || entries < ENTRIES_USED)
		return CL_INVALID_VALUE;
	next = target;
	*own = &table;
	*own_entries = ENTRIES_USED;
	return CL_SUCCESS;
}

/* Newer loaders reject a layer without these two, which older headers do not declare. */
CL_API_ENTRY cl_int CL_API_CALL clInitLayerWithProperties(cl_uint entries, const cl_icd_dispatch *target,
							  cl_uint *own_entries, const cl_icd_dispatch **own,
							  const cl_properties *properties)
{
	(void)properties;
	return clInitLayer(entries, target, own_entries, own);
}

CL_API_ENTRY cl_int CL_API_CALL clDeinitLayer(void)
{
	return CL_SUCCESS;
}
