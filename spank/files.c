/* The files that a job shares with the agent. They are in /dev/shm, the one folder in which every kind of container
 * can write. slurm_hetero/agent/job_files.py knows their names too. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hetero.h"

#define TRIES 3 /* steps that start together replace each other's half-made files */

bool name_job_file(const char *socket_path, const char *kind, uint32_t job, char *path, size_t size)
{
	char prefix[PATH_MAX];
	if (!realpath(socket_path, prefix))
		return false;
	for (char *slash = prefix; (slash = strchr(slash, '/'));)
		*slash = '-';
	return (size_t)snprintf(path, size, "/dev/shm/%s.%s.%u", prefix + 1, kind, job) < size;
}

/* Anyone may have taken the name, so nothing that is there is ever opened. */
bool make_job_file(const char *path, uid_t owner, bool fresh)
{
	for (int try = 0; try < TRIES; try++) {
		struct stat status;
		if (lstat(path, &status) == 0) {
			if (!fresh && S_ISREG(status.st_mode) && status.st_uid == owner && status.st_nlink == 1)
				return true;
			remove(path);
		}
		int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
		if (fd >= 0) {
			bool given = fchown(fd, owner, -1) == 0;
			close(fd);
			return given;
		}
	}
	return false;
}
