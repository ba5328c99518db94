/* credentials: finds keys where the AWS CLI does, and keeps them fresh.
 *
 * Locking  Any thread may call. One fetches at a time; the others go on with the old keys while those last.
 * Secrets  No message holds a key, a token, or anything that a source printed.
 */
#pragma once

#include "store/s3/settings.h"
#include "store/s3/sigv4.h"

struct s3_keys {
	char *id, *secret;
	char *token;        /* May be NULL. */
	int64_t expires_ns; /* Wall clock; 0 for never. */
};

/* What fetching needs. All three outlive the cache. */
struct s3_sources {
	const struct s3_settings *settings;
	struct http *http;
	const atomic_bool *stopping;
};

struct s3_credentials;

/* Fetches nothing yet. */
struct s3_credentials *s3_credentials_new(const struct s3_sources *sources);
void s3_credentials_free(struct s3_credentials *credentials);
/* Gives a copy. -EACCES if there are none, and -EHOSTUNREACH if their source is unreachable. */
int s3_credentials_get(struct s3_credentials *credentials, struct s3_keys *ret, struct error *err);
/* The server refused the keys, so the next call asks their source again. */
void s3_credentials_doubt(struct s3_credentials *credentials);

/* Asks the first source that is configured. The caller clears `ret` even after a failure. */
int s3_keys_fetch(const struct s3_sources *sources, struct s3_keys *ret, struct error *err);
int s3_keys_from_process(const char *command, const atomic_bool *stopping, struct s3_keys *ret,
			 struct error *err);
/* Each returns whether it was given whole, well-formed keys. */
bool s3_keys_set(struct s3_keys *ret, const char *id, const char *secret, const char *token,
		 const char *expiration);
bool s3_keys_from_json(const GString *text, bool from_process, struct s3_keys *ret);
bool s3_keys_from_sts(const GString *text, struct s3_keys *ret);
void s3_keys_clear(struct s3_keys *keys);
/* Adds the time, the token and the signature to request.headers. */
void s3_keys_sign(const struct s3_keys *keys, struct sigv4_request request);

/* Sends a request to a source of keys, which messages call `source`. Only a 200 is a success. */
int s3_source_ask(const struct s3_sources *sources, const char *source, struct http_request *request,
		  struct http_reply *reply, struct error *err);
/* 0, or else -EACCES and a message. */
int s3_source_checked(bool well_formed, const char *source, struct error *err);

/* A role is assumed with a web identity's token, or else with other keys. Only `arn` is always needed. */
struct s3_role {
	const char *arn, *session, *external_id, *duration_s;
	const char *token_path;
	const struct s3_keys *keys;
};
int s3_keys_from_role(const struct s3_sources *sources, const struct s3_role *role, struct s3_keys *ret,
		      struct error *err);

/* Whether a container's token may be sent there: over TLS, to loopback, or to the ECS or EKS agent. */
bool s3_container_url_is_safe(const char *text);
