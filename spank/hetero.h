#ifndef HETERO_H
#define HETERO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/un.h>

/* Slurm loads many plugins into one process: keep our names to ourselves. */
#pragma GCC visibility push(hidden)

#define MAX_LIST_LENGTH 255
#define MAX_APP_LENGTH 64
#define MAX_SIZE_LENGTH 32
#define MAX_VARIANT_LENGTH 127
#define MAX_OPTIONS_LENGTH 2047
#define DEVICE_SIZE (MAX_LIST_LENGTH + 1)

/* version.c: if not, libslurm's structures are not what we think, and must be left alone. */
bool built_for_this_slurm(void);

/* options.c */
bool valid_device_list(const char *list);
bool valid_app_name(const char *name);
bool valid_size(const char *number);
bool valid_gpu_memory(const char *size);
const char *variant_fault(const char *variant); /* NULL if it has none */
bool list_has(const char *list, const char *name);
bool list_reaches(const char *list, const char *variant);
const char *setting(int count, char **arguments, const char *prefix, const char *fallback);
bool list_allows_cpu(const char *list);

/* given.c: sbatch's own options, by their long names. Each returns false if this sbatch does not tell. */
typedef bool (*take_option_f)(const char *name, const char *value, void *context);
bool each_option_given(take_option_f take, void *context);
bool options_given(char *names, size_t size); /* joined by commas */
bool set_option(const char *name, const char *value);

/* deadline.c: runs `work` in a child process, which is killed after `milliseconds`.
 * Returns whether it finished. `answer` gets the text that it wrote to its `fd`. */
typedef void (*work_f)(const void *input, int fd);
bool run_with_deadline(work_f work, const void *input, int milliseconds, char *answer, size_t size);
int64_t now_milliseconds(void);

/* linger.c: waits for the agent's word on that socket, and then for the job to be requeued. Both waits are bounded. */
void linger_if_told(int agent, uint32_t job);

/* device.c: each writes a name such as "cpu" or "gpu:a100". */
void device_from_gres(const char *gres, char device[DEVICE_SIZE]);
void device_on_node(const char *gres, const char *node_has, const char *node_uses, char device[DEVICE_SIZE]);
bool device_from_controller(uint32_t job, const char *list, char device[DEVICE_SIZE], uint64_t *gpus);
/* From the agent's file, or else the GRES type. `gpus` has a bit for each of the job's, if those are known. */
bool model_of(const char *device, uint64_t gpus, const char *socket_path, char model[DEVICE_SIZE]);

/* files.c: a file has no name on a node that has had no agent. A `fresh` one replaces the job's own too. */
bool name_job_file(const char *socket_path, const char *kind, uint32_t job, char *path, size_t size);
bool make_job_file(const char *path, uid_t owner, bool fresh);

/* notify.c: each is a single datagram, and never waits. */
void nudge_service(const char *host_and_port);
struct step_event {
	const char *name, *app;
	uint32_t job;
	uid_t owner;
	bool is_batch, is_marked;
	int status; /* as wait(2) gives it, or -1 */
	int output; /* from `open_output_socket`, or -1 */
	int answer; /* a socket on which the agent may say to linger, or -1 */
};
bool tell_agent(const char *socket_path, const struct step_event *event);
bool send_with_files(int fd, const struct sockaddr_un *to, const char *text, const int *files, size_t count);

/* output.c: only a script's own process has its output files, and only slurmstepd may speak to the agent. So the one
 * leaves them in a socket, which the other passes on. */
int open_output_socket(void);
void leave_output_in_socket(void);

/* opencl.c: `layers` is a value for $OPENCL_LAYERS. Both return false if the answer does not fit. */
bool find_layer(char *path, size_t size);
bool with_layer(const char *layer, const char *others, char *layers, size_t size);

#pragma GCC visibility pop

#endif
