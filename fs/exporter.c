#include "exporter.h"

#include "base/clock.h"
#include "base/listen.h"
#include "base/log.h"
#include "base/scope.h"
#include "base/text.h"
#include "metrics.h"
#include "query.h"
#include "store/transfer.h"

#include <fcntl.h>
#include <microhttpd.h>
#include <openssl/crypto.h>
#include <sys/stat.h>

#define CONNECTIONS_MAX 32U
#define CONNECTION_TIMEOUT_S 10U
#define TOKEN_BYTES_MIN 16
#define TOKEN_BYTES_MAX 512
#define BEARER "Bearer "

struct exporter {
	int listener; /* Or -1. */
	char *token;  /* Or NULL. */
	struct MHD_Daemon *server;
	GThread *writer;
	bool written;
	pthread_mutex_t lock;
	pthread_cond_t woken;
	bool closing;
};

static char *exporter_render(struct filesystem *fs, bool names)
{
	json_t *status = query_status(fs, names ? 0 : CONTROL_NOBODY);
	char *text = metrics_render(status);
	json_decref(status);
	return text;
}

static enum MHD_Result exporter_reply(struct MHD_Connection *connection, unsigned code, const char *text)
{
	struct MHD_Response *response =
		MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY);
	if (!response)
		return MHD_NO;
	MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
	MHD_add_response_header(response, "Connection", "close");
	enum MHD_Result result = MHD_queue_response(connection, code, response);
	MHD_destroy_response(response);
	return result;
}

static bool exporter_accepts(const char *token, const char *given)
{
	return token && !g_ascii_strncasecmp(given, BEARER, strlen(BEARER)) &&
	       strlen(given) == strlen(BEARER) + strlen(token) &&
	       !CRYPTO_memcmp(given + strlen(BEARER), token, strlen(token));
}

static enum MHD_Result exporter_answer(void *arg, struct MHD_Connection *connection, const char *url,
				       const char *method, const char *version, const char *upload,
				       size_t *upload_bytes,
				       void **state) // NOLINT(readability-non-const-parameter)
{
	struct filesystem *fs = arg;
	if (!g_str_equal(url, "/metrics"))
		return exporter_reply(connection, MHD_HTTP_NOT_FOUND, "The metrics are at /metrics.\n");
	if (!g_str_equal(method, "GET") && !g_str_equal(method, "HEAD"))
		return exporter_reply(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "Use GET.\n");
	const char *given = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Authorization");
	if (given && !exporter_accepts(fs->exporter->token, given))
		return exporter_reply(
			connection, MHD_HTTP_FORBIDDEN,
			"That is not the token in metrics.token_file; correct it, or send none.\n");
	g_autofree char *text = exporter_render(fs, given);
	return exporter_reply(connection, MHD_HTTP_OK, text);
}

static int exporter_load_token(struct exporter *exporter, const char *path, struct error *err)
{
	struct stat about;
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &about) < 0)
		return error_sys(err, -errno, "cannot read metrics.token_file, %s", path);
	if (about.st_mode & S_IROTH)
		return error_set(err, -EPERM, "anyone can read the token in %s; run 'chmod o-r' on it", path);
	g_autofree char *text = NULL;
	TRY(text_read_fd(fd, path, &text, err));
	const char *token = g_strstrip(text);
	if (strlen(token) < TOKEN_BYTES_MIN || strlen(token) > TOKEN_BYTES_MAX || strpbrk(token, "\r\n"))
		return error_set(
			err, -EINVAL,
			"%s must hold one line of %d to %d bytes; make one with 'openssl rand -hex 16'", path,
			TOKEN_BYTES_MIN, TOKEN_BYTES_MAX);
	exporter->token = g_strdup(token);
	return 0;
}

static int exporter_listen(struct exporter *exporter, const struct config_metrics *config, struct error *err)
{
	union listen_address address;
	TRY(listen_parse(config->listen, &address, err));
	if (config->token_file)
		TRY(exporter_load_token(exporter, config->token_file, err));
	AUTO_CLOSE int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
	    bind(fd, &address.any, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
		return error_set(err, -errno, "cannot serve metrics at %s: %s; change listen in [metrics]",
				 config->listen, g_strerror(errno));
	exporter->listener = scope_take_fd(&fd);
	return 0;
}

/* With a NULL `text`, only tries whether it could. A reader never sees half a file; none is synced. */
static int exporter_write(const struct config_metrics *config, const char *text, struct error *err)
{
	g_autofree char *draft = g_strconcat(config->textfile, ".XXXXXX", NULL);
	AUTO_CLOSE int fd = mkostemp(draft, O_CLOEXEC);
	int r = fd < 0 || fchmod(fd, config->textfile_names ? 0640 : 0644) < 0 ? -errno : 0;
	if (r == 0 && g_file_test(config->textfile, G_FILE_TEST_IS_DIR))
		r = -EISDIR;
	if (r == 0 && text)
		r = transfer_write(fd, text, strlen(text), 0);
	if (r == 0 && text && rename(draft, config->textfile) < 0)
		r = -errno;
	if (fd >= 0 && (r < 0 || !text))
		unlink(draft);
	if (r < 0)
		return error_set(err, r, "cannot write metrics to %s: %s; check textfile in [metrics]",
				 config->textfile, g_strerror(-r));
	return 0;
}

/* False once it is closing. */
static bool exporter_rest(struct exporter *exporter, int64_t pause_ns)
{
	LOCKED(&exporter->lock);
	if (!exporter->closing)
		clock_wait(&exporter->woken, &exporter->lock, pause_ns);
	return !exporter->closing;
}

static void *exporter_keep_textfile(void *arg)
{
	struct filesystem *fs = arg;
	const struct config_metrics *config = &fs->config->metrics;
	int before = 0;
	do {
		struct error err;
		g_autofree char *text = exporter_render(fs, config->textfile_names);
		int r = exporter_write(config, text, &err);
		if (r < 0 && r != before)
			log_warning("%s", err.text);
		fs->exporter->written |= r == 0;
		before = r;
	} while (exporter_rest(fs->exporter, config->interval_ns));
	return NULL;
}

/* A worker that wrote into its own mount could wait for itself. */
static int exporter_try_textfile(struct filesystem *fs, struct error *err)
{
	const struct config_metrics *config = &fs->config->metrics;
	g_autofree char *folder = g_path_get_dirname(config->textfile), *real = realpath(folder, NULL);
	g_autofree char *inner = g_strconcat(real ? real : folder, "/", NULL);
	g_autofree char *outer = g_build_filename(fs->mountpoint, "/", NULL);
	if (g_str_has_prefix(inner, outer))
		return error_set(err, -EINVAL, "metrics.textfile, %s, is inside the mount; put it elsewhere",
				 config->textfile);
	return exporter_write(config, NULL, err);
}

int exporter_open(struct filesystem *fs, struct error *err)
{
	const struct config_metrics *config = &fs->config->metrics;
	struct exporter *exporter = fs->exporter = g_new(struct exporter, 1);
	*exporter =
		(struct exporter){-1, .lock = PTHREAD_MUTEX_INITIALIZER, .woken = PTHREAD_COND_INITIALIZER};
	int r = config->listen ? exporter_listen(exporter, config, err) : 0;
	if (!fs->memory->restarts)
		return r == 0 && config->textfile ? exporter_try_textfile(fs, err) : r;
	if (r < 0) /* Jobs matter more than metrics. */
		log_error("%s, or run 'tierfs restart' to try again", err->text);
	return 0;
}

void exporter_start(struct filesystem *fs)
{
	struct exporter *exporter = fs->exporter;
	if (fs->config->metrics.textfile)
		exporter->writer = g_thread_new("textfile", exporter_keep_textfile, fs);
	if (exporter->listener < 0)
		return;
	exporter->server = MHD_start_daemon(
		MHD_USE_EPOLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, exporter_answer, fs,
		MHD_OPTION_LISTEN_SOCKET, scope_take_fd(&exporter->listener), MHD_OPTION_CONNECTION_LIMIT,
		CONNECTIONS_MAX, MHD_OPTION_CONNECTION_TIMEOUT, CONNECTION_TIMEOUT_S, MHD_OPTION_END);
	if (!exporter->server)
		log_error("cannot start the metrics endpoint; run 'tierfs restart' to try again");
}

void exporter_close(struct filesystem *fs, bool unmounted)
{
	struct exporter *exporter = fs->exporter;
	if (!exporter)
		return;
	{
		LOCKED(&exporter->lock);
		exporter->closing = true;
		pthread_cond_signal(&exporter->woken);
	}
	g_clear_pointer(&exporter->writer, g_thread_join);
	g_clear_pointer(&exporter->server, MHD_stop_daemon);
	if (unmounted && exporter->written)
		unlink(fs->config->metrics.textfile);
	scope_close(&exporter->listener);
	g_free(exporter->token);
	g_clear_pointer(&fs->exporter, g_free);
}
