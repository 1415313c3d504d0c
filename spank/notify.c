/* Datagrams to the scoring service and the node agent. Both also poll, so a lost one costs only time. */
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "hetero.h"

#define NAME_LOOKUP_MILLISECONDS 200
#define MOST_FILES 3

static void send_datagram(const struct sockaddr *address, socklen_t size, const char *text)
{
	int fd = socket(address->sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0)
		return;
	sendto(fd, text, strlen(text), MSG_NOSIGNAL, address, size);
	close(fd);
}

static bool send_nudge(const char *host_and_port, int lookup_flags)
{
	char host[NI_MAXHOST], text[32];
	const char *colon = strrchr(host_and_port, ':');
	if (!colon)
		return false;
	int brackets = host_and_port[0] == '[';
	snprintf(host, sizeof(host), "%.*s", (int)(colon - host_and_port) - 2 * brackets, host_and_port + brackets);

	struct addrinfo *found, hints = { .ai_socktype = SOCK_DGRAM, .ai_flags = lookup_flags | AI_NUMERICSERV };
	if (getaddrinfo(host, colon + 1, &hints, &found) != 0)
		return false;
	snprintf(text, sizeof(text), "{\"user\":%u}", (unsigned)getuid());
	for (const struct addrinfo *each = found; each; each = each->ai_next)
		send_datagram(each->ai_addr, each->ai_addrlen, text);
	freeaddrinfo(found);
	return true;
}

static void look_up_and_nudge(const void *host_and_port, int fd)
{
	(void)fd;
	send_nudge(host_and_port, 0);
}

void nudge_service(const char *host_and_port)
{
	char unused[2];
	if (!send_nudge(host_and_port, AI_NUMERICHOST))
		run_with_deadline(look_up_and_nudge, host_and_port, NAME_LOOKUP_MILLISECONDS, unused, sizeof(unused));
}

bool send_with_files(int fd, const struct sockaddr_un *to, const char *text, const int *files, size_t count)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(MOST_FILES * sizeof(int))];
	} control = { .header = { .cmsg_len = CMSG_LEN(count * sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS } };
	struct msghdr message = { .msg_name = (void *)to,
				  .msg_namelen = to ? sizeof(*to) : 0,
				  .msg_iov = &(struct iovec){ (void *)text, strlen(text) },
				  .msg_iovlen = 1,
				  .msg_control = count ? &control : NULL,
				  .msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0 };
	if (count > MOST_FILES)
		return false;
	memcpy(control.bytes + CMSG_LEN(0), files, count * sizeof(int));
	return sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}

/* The kernel adds the sender's pid, from which the agent finds the step's processes and cgroup. */
bool tell_agent(const char *socket_path, const struct step_event *event)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	char text[256 + MAX_APP_LENGTH], app[16 + MAX_APP_LENGTH] = "", status[32] = "";
	if (strlen(socket_path) >= sizeof(address.sun_path))
		return false;
	strcpy(address.sun_path, socket_path);
	struct timespec now;
	clock_gettime(CLOCK_BOOTTIME, &now);
	if (event->app && valid_app_name(event->app))
		snprintf(app, sizeof(app), ",\"app\":\"%s\"", event->app);
	if (event->status >= 0)
		snprintf(status, sizeof(status), ",\"status\":%d", event->status);
	snprintf(text, sizeof(text),
		 "{\"event\":\"%s\",\"job\":%u,\"time\":%lld.%03ld,\"owner\":%u,\"is_batch\":%d,\"is_marked\":%d,"
		 "\"waits\":%d%s%s}",
		 event->name, event->job, (long long)now.tv_sec, now.tv_nsec / 1000000, (unsigned)event->owner,
		 event->is_batch, event->is_marked, event->answer >= 0, app, status);
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return false;
	int files[] = { event->output, event->answer };
	bool has_output = event->output >= 0;
	bool sent = send_with_files(fd, &address, text, files + !has_output, has_output + (event->answer >= 0));
	close(fd);
	return sent;
}
