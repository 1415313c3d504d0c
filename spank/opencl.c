/* Switches the OpenCL layer on for a job. The layer is installed beside the plugin. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "hetero.h"

#define LAYER_FILE "hetero-opencl.so"

bool find_layer(char *path, size_t size)
{
	static const char somewhere_in_the_plugin;
	Dl_info plugin;
	const char *slash = dladdr(&somewhere_in_the_plugin, &plugin) ? strrchr(plugin.dli_fname, '/') : NULL;
	if (!slash)
		return false;
	int length = snprintf(path, size, "%.*s/" LAYER_FILE, (int)(slash - plugin.dli_fname), plugin.dli_fname);
	return (size_t)length < size && access(path, R_OK) == 0;
}

/* Ours goes first, which is next to the driver, so that the job's own layers see what its program sees. */
bool with_layer(const char *layer, const char *others, char *layers, size_t size)
{
	size_t length = strlen(layer);
	if (strncmp(others, layer, length) == 0 && (others[length] == ':' || others[length] == '\0'))
		return (size_t)snprintf(layers, size, "%s", others) < size;
	return (size_t)snprintf(layers, size, "%s%s%s", layer, others[0] ? ":" : "", others) < size;
}
