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

/* The kernel adds the sender's pid, from which the agent finds the step's processes and cgroup. */
void tell_agent(const char *socket_path, const char *event, uint32_t job, const char *app)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	char text[128 + MAX_APP_LENGTH];
	if (strlen(socket_path) >= sizeof(address.sun_path))
		return;
	strcpy(address.sun_path, socket_path);
	struct timespec now;
	clock_gettime(CLOCK_BOOTTIME, &now);
	bool named = app && valid_app_name(app);
	snprintf(text, sizeof(text), "{\"event\":\"%s\",\"job\":%u,\"time\":%lld.%03ld%s%s%s}", event, job,
		 (long long)now.tv_sec, now.tv_nsec / 1000000, named ? ",\"app\":\"" : "", named ? app : "",
		 named ? "\"" : "");
	send_datagram((const struct sockaddr *)&address, sizeof(address), text);
}
