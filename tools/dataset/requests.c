#include "requests.h"

#include "../shard.h"
#include "address.h"
#include "base/clock.h"
#include "base/units.h"
#include "dataset.h"
#include "job.h"

#include <signal.h>
#include <stdio.h>

/* The request of a `run` that is killed outright ends this much later. */
#define LEASE_S 300
#define RENEWAL_S 60

struct lease {
	const struct address *address;
	char *id;
	pthread_mutex_t lock;
	pthread_cond_t ended;
	bool over;
};

static char *request_new_id(const char *kind)
{
	return g_strdup_printf("%s-%08x", kind, g_random_int());
}

static json_t *request_order(const char *id, json_int_t for_s, bool background)
{
	return json_pack("{ss,ss,sI,sb}", "order", "dataset request", "id", id, "for_s", for_s, "background",
			 background);
}

static int version_request(const struct address *address, const char *id, json_int_t for_s, bool background)
{
	struct progress_bar progress = progress_bar_begin();
	return address_order(address, request_order(id, for_s, background), &progress);
}

/* The shared tier reserves nothing, so there is no request to release. */
static int request_share(const struct address *address, const char *shard)
{
	struct progress_bar progress = progress_bar_begin();
	g_autoptr(json_t) order = json_pack("{ss,ss}", "order", "promote", "to", "shared");
	STEP(shard_add(&dataset_request_command, shard, order));
	STEP(client_order(order, (char *[]){address->path, NULL}, &progress));
	progress_bar_conclude(&progress, "staged");
	return 0;
}

static int version_stage(const struct address *address)
{
	struct progress_bar progress = progress_bar_begin();
	STEP(address_order(address, json_pack("{ss}", "order", "dataset stage"), &progress));
	progress_bar_conclude(&progress, "staged");
	return 0;
}

/* `uid` says whose it is, or is NULL for one's own. */
static int version_release(const struct address *address, const char *id, json_t *uid)
{
	struct progress_bar progress = progress_bar_begin();
	return address_order(address,
			     json_pack("{ss,ss,sO*}", "order", "dataset release", "id", id, "uid", uid),
			     &progress);
}

static int request_run(char **arguments)
{
	g_autofree char *duration = NULL;
	g_autofree char *id = NULL;
	g_autofree char *shard = NULL;
	g_autofree char *to = NULL;
	gboolean no_wait = FALSE;
	const GOptionEntry options[] = {
		{"to", 0, 0, G_OPTION_ARG_FILENAME, &to,
		 "Stage it in the shared tier, for every node, and not here", "shared"},
		SHARD_OPTION(&shard),
		{"for", 0, 0, G_OPTION_ARG_FILENAME, &duration, "Release it after this long, such as 3d",
		 "TIME"},
		{"id", 0, 0, G_OPTION_ARG_FILENAME, &id, "Name the request, such as after its job", "ID"},
		{"no-wait", 0, 0, G_OPTION_ARG_NONE, &no_wait, "Stage it in the background", NULL},
		{0},
	};
	g_auto(GStrv) operands = NULL;
	AUTO(address_clear) struct address address = {0};
	STEP(command_parse(&dataset_request_command, arguments, options, &operands));
	int64_t for_ns = 0;
	struct error err = {"it must be above 0"};
	if (duration && (units_parse_duration(duration, &for_ns, &err) < 0 || !for_ns))
		return command_misused(&dataset_request_command, "--for: %s", err.text);
	if (id && !version_header_name_is_valid(id))
		return command_misused(&dataset_request_command, "--id takes " VERSION_HEADER_NAME_RULE);
	if (to && g_ascii_strcasecmp(to, "shared") != 0)
		return command_misused(&dataset_request_command,
				       "--to takes only shared; leave it out for this node's flash");
	if (to && (duration || id || no_wait))
		return command_misused(
			&dataset_request_command,
			"--to shared reserves nothing, so it takes no --for, --id or --no-wait");
	STEP(address_parse(&dataset_request_command, operands[0], NULL, &address));
	if (to)
		return request_share(&address, shard);

	id = id ? id : request_new_id("request");
	g_autoptr(json_t) order = request_order(id, (for_ns - 1) / NS_PER_S + !!for_ns, no_wait);
	struct progress_bar progress = progress_bar_begin();
	STEP(shard_add(&dataset_request_command, shard, order));
	STEP(address_order(&address, json_incref(order), &progress));
	puts(id);
	fflush(stdout);
	return no_wait ? 0 : version_stage(&address);
}

const struct command dataset_request_command = {
	.name = "dataset request",
	.operands = "TREE@NAME",
	.summary = "Reserve flash for a version, and bring it there",
	.details = "It prints the request's id. The version stays while any request for it remains.",
	.run = request_run,
};

static int release_run(char **arguments)
{
	g_autofree char *id = NULL;
	gboolean all = FALSE;
	const GOptionEntry options[] = {
		{"id", 0, 0, G_OPTION_ARG_FILENAME, &id, "Release this request, and not the oldest", "ID"},
		{"all", 0, 0, G_OPTION_ARG_NONE, &all, "Release every request that you may", NULL},
		{0},
	};
	g_auto(GStrv) operands = NULL;
	AUTO(address_clear) struct address address = {0};
	STEP(command_parse(&dataset_release_command, arguments, options, &operands));
	if (id && all)
		return command_misused(&dataset_release_command,
				       "--id and --all exclude each other; give one");
	STEP(address_parse(&dataset_release_command, operands[0], NULL, &address));
	struct progress_bar progress = progress_bar_begin();
	g_autoptr(json_t) requests = progress.rows = json_array();
	STEP(address_order(&address, json_pack("{ss}", "order", "dataset requests"), &progress));

	long long released = 0, count = (long long)json_array_size(requests);
	for (long long i = 0; i < count && (all || !released); i++) {
		const json_t *request = json_array_get(requests, (size_t)i);
		const char *each = client_text(request, "id"); /* Empty unless we may end it. */
		if (!*each || (id ? !g_str_equal(each, id)
				  : !all && (g_str_has_prefix(each, "run-") || !client_flag(request, "own"))))
			continue;
		STEP(version_release(&address, each, json_object_get(request, "uid")));
		released++;
	}
	if (!released && !all)
		return command_fail("%s has no such request of yours; 'tierfs dataset show' lists them",
				    address.path);
	command_say("released %lld request%s for %s; %lld left", released, command_plural(released),
		    address.path, count - released);
	return 0;
}

const struct command dataset_release_command = {
	.name = "dataset release",
	.operands = "TREE@NAME",
	.summary = "End a request, so that the version may leave flash",
	.run = release_run,
};

static void *lease_renew(void *arg)
{
	struct lease *lease = arg;
	LOCKED(&lease->lock);
	while (!lease->over) {
		clock_wait(&lease->ended, &lease->lock, RENEWAL_S * NS_PER_S);
		if (!lease->over)
			version_request(lease->address, lease->id, LEASE_S, false);
	}
	return NULL;
}

static int run_run(char **arguments)
{
	gboolean no_wait = FALSE;
	const GOptionEntry options[] = {
		{"no-wait", 0, 0, G_OPTION_ARG_NONE, &no_wait,
		 "Start the command while the version is staged", NULL},
		{0},
	};
	g_auto(GStrv) own = g_new0(char *, g_strv_length(arguments) + 1);
	char **command = arguments;
	for (; *command && !g_str_equal(*command, "--"); command++)
		own[command - arguments] = g_strdup(*command);
	g_auto(GStrv) operands = NULL;
	AUTO(address_clear) struct address address = {0};
	STEP(command_parse(&dataset_run_command, own, options, &operands));
	if (operands[1] || !command[0] || !command[1])
		return command_misused(&dataset_run_command, "give one version, then --, then the command");
	STEP(address_parse(&dataset_run_command, operands[0], NULL, &address));

	g_autofree char *id = request_new_id("run");
	struct lease lease = {&address, id, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
	STEP(version_request(&address, id, LEASE_S, no_wait));
	sigset_t signals, usual;
	sigemptyset(&signals);
	for (const int *each = (const int[]){SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, 0};
	     *each; each++)
		sigaddset(&signals, *each);
	signal(SIGCHLD, SIG_DFL);
	pthread_sigmask(SIG_BLOCK, &signals, &usual);
	GThread *renewer = g_thread_new("renew", lease_renew, &lease);

	pthread_sigmask(SIG_SETMASK, &usual, NULL);
	int status = no_wait ? 0 : version_stage(&address);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	status = status ? status : job_run(command + 1, &signals, &usual);

	pthread_mutex_lock(&lease.lock);
	lease.over = true;
	pthread_cond_signal(&lease.ended);
	pthread_mutex_unlock(&lease.lock);
	g_thread_join(renewer);
	version_release(&address, id, NULL);
	return status;
}

const struct command dataset_run_command = {
	.name = "dataset run",
	.operands = "TREE@NAME -- COMMAND...",
	.summary = "Stage a version, and hold it on flash while a command runs",
	.details = "The exit status is the command's. Under sudo, it runs as the user who ran "
		   "sudo.\n\nExample:\n  tierfs dataset run /data/imagenet@v2 -- "
		   "python train.py",
	.run = run_run,
};
