/* A name lookup or a call to slurmctld cannot be interrupted, but a child process can be killed. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "hetero.h"

int64_t now_milliseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static bool read_until_closed(int fd, int milliseconds, char *answer, size_t size)
{
	int64_t deadline = now_milliseconds() + milliseconds;
	size_t used = 0;
	for (int64_t left = milliseconds; left > 0; left = deadline - now_milliseconds()) {
		struct pollfd readable = { .fd = fd, .events = POLLIN };
		if (poll(&readable, 1, (int)left) <= 0)
			continue;
		ssize_t got = read(fd, answer + used, size - 1 - used);
		if (got == 0) {
			answer[used] = '\0';
			return true;
		}
		if (got > 0)
			used += (size_t)got;
		else if (errno != EINTR)
			break;
	}
	return false;
}

bool run_with_deadline(work_f work, const void *input, int milliseconds, char *answer, size_t size)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) != 0)
		return false;
	pid_t child = fork();
	if (child == 0) {
		/* Whatever a library prints must not reach the user's terminal or the job's output. */
		int null = open("/dev/null", O_WRONLY);
		dup2(null, STDOUT_FILENO);
		dup2(null, STDERR_FILENO);
		work(input, ends[1]);
		_exit(0);
	}
	close(ends[1]);
	bool finished = child > 0 && read_until_closed(ends[0], milliseconds, answer, size);
	close(ends[0]);
	if (child > 0) {
		if (!finished)
			kill(child, SIGKILL);
		while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
			;
	}
	return finished;
}
