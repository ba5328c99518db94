#include "base/listen.h"

#include <arpa/inet.h>
#include <glib.h>
#include <string.h>

int listen_parse(const char *text, union listen_address *ret, struct error *err)
{
	const char *colon = strrchr(text, ':');
	g_autofree char *host = colon ? g_strndup(text, (size_t)(colon - text)) : g_strdup("localhost");
	guint64 port = 0;
	gboolean valid =
		g_ascii_string_to_unsigned(colon ? colon + 1 : text, 10, 1, G_MAXUINT16, &port, NULL);
	memset(ret, 0, sizeof(*ret));
	if (host[0] == '[' && g_str_has_suffix(host, "]")) {
		host[strlen(host) - 1] = '\0';
		ret->v6 = (struct sockaddr_in6){AF_INET6, htons((uint16_t)port)};
		valid &= inet_pton(AF_INET6, host + 1, &ret->v6.sin6_addr);
	} else {
		ret->v4 = (struct sockaddr_in){AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
		valid &=
			!g_ascii_strcasecmp(host, "localhost") || inet_pton(AF_INET, host, &ret->v4.sin_addr);
	}
	if (!valid)
		return error_set(
			err, -EINVAL,
			"'%.64s' is not an address; write a port like 9477, which is on loopback, or "
			"an IP address and a port like 0.0.0.0:9477",
			text);
	return 0;
}
