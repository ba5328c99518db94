/* http: requests and replies on one connection, held to a latency and a rate. */
#pragma once

#include "objects.h"

#include <stdio.h>

struct link {
	int64_t latency_us;
	double bytes_per_us; /* 0 for no limit. */
	_Atomic uint64_t requests, object_gets, bytes_up, bytes_down;
};

struct request {
	char *method, *path;
	GHashTable *query, *headers; /* Decoded; the names of headers are in lower case. */
	struct object *body;
};

struct reply {
	int status;
	GString *headers, *text;
	struct object *body; /* In place of the text. */
};

typedef void http_handler_fn(const struct request *request, struct reply *reply);

/* Answers requests until the client leaves, and closes `fd`. */
void http_serve(int fd, struct link *link, http_handler_fn *handler);
