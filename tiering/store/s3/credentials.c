#include "credentials.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/scope.h"
#include "sources.h"

#include <string.h>
#include <sys/stat.h>

#define REFRESH_AHEAD_NS (NS_PER_S * 15 * 60)
/* After a fetch fails, or the server refuses fresh keys, their source is left alone this long. */
#define REST_NS NS_PER_S
#define REST_WITH_KEYS_NS (10 * NS_PER_S)
#define POLL_NS (100 * NS_PER_MS)

struct s3_credentials {
	struct s3_sources sources;
	pthread_mutex_t lock;
	pthread_cond_t fetched;
	bool fetching;
	struct s3_keys keys;
	char *files_seen;
	int64_t fetched_ns, due_ns; /* Wall clock, as expiry is. */
	int failure;
	struct error cause;
};

struct s3_credentials *s3_credentials_new(const struct s3_sources *sources)
{
	struct s3_credentials *credentials = g_new0(struct s3_credentials, 1);
	credentials->sources = *sources;
	pthread_mutex_init(&credentials->lock, NULL);
	pthread_cond_init(&credentials->fetched, NULL);
	return credentials;
}

void s3_credentials_free(struct s3_credentials *credentials)
{
	s3_keys_clear(&credentials->keys);
	g_free(credentials->files_seen);
	g_free(credentials);
}

/* Text that changes when either file does. */
static char *credentials_stamp_files(const struct s3_settings *settings)
{
	GString *stamp = g_string_new(NULL);
	const char *paths[] = {settings->config_path, settings->credentials_path};
	for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
		struct stat st;
		if (stat(paths[i], &st) == 0 && S_ISREG(st.st_mode))
			g_string_append_printf(stamp, "%zu %ju %jd %jd;", i, (uintmax_t)st.st_ino,
					       (intmax_t)st.st_size,
					       (intmax_t)clock_from_timespec(st.st_ctim));
	}
	return g_string_free(stamp, FALSE);
}

static bool credentials_usable(const struct s3_keys *keys)
{
	return keys->id && (!keys->expires_ns || clock_wall_ns() < keys->expires_ns);
}

/* Called with the lock, which it lets go of meanwhile. A failure keeps the old keys. */
static void credentials_refresh(struct s3_credentials *credentials)
{
	AUTO(s3_keys_clear) struct s3_keys keys = {0};
	struct error cause = {""};
	credentials->fetching = true;
	pthread_mutex_unlock(&credentials->lock);
	int r = s3_keys_fetch(&credentials->sources, &keys, &cause);
	if (r == 0 && !credentials_usable(&keys))
		r = error_set(&cause, -EACCES,
			      "the AWS credentials have expired; renew them, and check the clock");
	pthread_mutex_lock(&credentials->lock);
	credentials->fetching = false;
	pthread_cond_broadcast(&credentials->fetched);

	int64_t now_ns = credentials->fetched_ns = clock_wall_ns();
	if (r < 0) {
		bool usable = credentials_usable(&credentials->keys);
		if (usable && !credentials->failure)
			log_warning("%s; using the previous credentials for now", cause.text);
		credentials->due_ns = now_ns + (usable ? REST_WITH_KEYS_NS : REST_NS);
	} else {
		s3_keys_clear(&credentials->keys);
		credentials->keys = keys;
		int64_t ahead_ns = MIN(REFRESH_AHEAD_NS, (keys.expires_ns - now_ns) / 2);
		credentials->due_ns = keys.expires_ns ? keys.expires_ns - ahead_ns : INT64_MAX;
		keys = (struct s3_keys){0};
	}
	credentials->failure = r == -EHOSTUNREACH || r == -ECANCELED || r == 0 ? r : -EACCES;
	credentials->cause = cause;
}

int s3_credentials_get(struct s3_credentials *credentials, struct s3_keys *ret, struct error *err)
{
	g_autofree char *files = credentials_stamp_files(credentials->sources.settings);
	const struct s3_keys *keys = &credentials->keys;
	LOCKED(&credentials->lock);
	while (credentials->fetching && !credentials_usable(keys)) {
		if (*credentials->sources.stopping)
			return error_set(err, -ECANCELED, "tierfs is stopping");
		clock_wait(&credentials->fetched, &credentials->lock, POLL_NS);
	}
	bool due = clock_wall_ns() >= credentials->due_ns || g_strcmp0(files, credentials->files_seen) != 0;
	if (due && !credentials->fetching) {
		g_free(credentials->files_seen);
		credentials->files_seen = g_steal_pointer(&files);
		credentials_refresh(credentials);
	}
	if (credentials->failure && !credentials_usable(keys))
		return error_set(err, credentials->failure, "%s", credentials->cause.text);
	*ret = (struct s3_keys){g_strdup(keys->id), g_strdup(keys->secret), g_strdup(keys->token),
				keys->expires_ns};
	memcpy(ret->region, keys->region, sizeof(ret->region));
	return 0;
}

void s3_credentials_doubt(struct s3_credentials *credentials)
{
	LOCKED(&credentials->lock);
	credentials->due_ns = MIN(credentials->due_ns, credentials->fetched_ns + REST_NS);
}
