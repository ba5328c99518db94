/* listen: where to listen, as people type it. No name is ever looked up. */
#pragma once

#include "base/error.h"

#include <netinet/in.h>
#include <sys/socket.h>

union listen_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* `9477` and `localhost:9477`, which are on loopback; `0.0.0.0:9477`; `[::1]:9477`. */
int listen_parse(const char *text, union listen_address *ret, struct error *err);
