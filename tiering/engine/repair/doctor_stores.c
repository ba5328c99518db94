#include "doctor_stores.h"

#include "base/clock.h"
#include "base/doctor_rows.h"
#include "base/json.h"
#include "store/shared.h"

#include <sys/timex.h>

#define PROBE_TEXT "tierfs doctor\n"
#define SKEW_WARNING_S 60
#define SKEW_PROBLEM_S 900
#define SET_THE_CLOCK "keep the time with chrony or 'timedatectl set-ntp true'"

/* The stores word their advice for the cold tier. */
static void doctor_add_store_error(json_t *rows, const char *check, const char *role, const char *fix,
				   struct error *err)
{
	if (g_str_equal(role, "shared"))
		*err = shared_reword(err->text);
	doctor_add_error(rows, check, fix, err);
}

/* Puts an object of our own, reads it and removes it. *ret_step is the one that failed. */
static int doctor_round_trip(struct store *store, const char **ret_step, struct error *err)
{
	g_autofree char *id = g_uuid_string_random(), *key = g_strconcat(STORE_PRIVATE "doctor-", id, NULL);
	char back[sizeof(PROBE_TEXT)] = "";
	struct store_source source = {.size_bytes = strlen(PROBE_TEXT), .data = PROBE_TEXT};
	*ret_step = "write";
	struct store_change change = {key, {S_IFREG | 0600, geteuid(), getegid(), clock_wall_ns()}, id};
	struct store_removal removal = {key};
	TRY(store->ops->put(store, &change, &source, &removal.expected, err));

	struct error removing = {""};
	int r = store->ops->read(store, key, removal.expected.version, 0, back, source.size_bytes, NULL, err);
	if (r == 0 && !g_str_equal(back, PROBE_TEXT))
		r = error_set(err, -EIO, "%s gave back other bytes than were put; check any proxy",
			      store->name);
	store->ops->remove(store, &removal, 1, &removing);
	*ret_step = r < 0 ? "read" : "delete";
	return r < 0 || removal.result == 0 ? r : error_set(err, removal.result, "%s", removing.text);
}

static int doctor_end_listing(void *listed, const struct store_entry *entries, size_t count)
{
	*(bool *)listed = true;
	return -ECANCELED;
}

/* A squashed root writes there as the owner of the folder, or as one of its group. */
static bool doctor_may_write_private(struct store *store)
{
	struct object folder;
	if (!store->squashed || (store->ops->stat(store, STORE_PRIVATE, &folder, NULL, NULL) < 0 &&
				 store->ops->stat(store, "", &folder, NULL, NULL) < 0))
		return true;
	const struct attributes *seen = &folder.attributes;
	return seen->uid != 0 || (seen->gid != 0 && seen->mode & S_IWGRP) || seen->mode & S_IWOTH;
}

/* Nothing is put in a directory: a private folder there would hide that its disk is not mounted. */
static void doctor_directory(json_t *rows, const char *role, struct store *store, bool writes)
{
	struct error err;
	bool listed = false;
	uint64_t total_bytes, free_bytes;
	if (store->ops->list(store, "", doctor_end_listing, &listed, NULL, &err) < 0 && !listed)
		doctor_add_store_error(rows, role, role, "let the user who mounts read it", &err);
	else if (writes && store->read_only)
		doctor_add(rows, role, DOCTOR_WARNING,
			   "let the user who mounts write to it, unless it is meant to be read-only",
			   "%s can be listed, but not written to", store->name);
	else if (writes && !doctor_may_write_private(store))
		doctor_add(rows, role, DOCTOR_WARNING,
			   "on the server, make a directory .tierfs in it that a user other than root owns",
			   "the server of %s squashes root, so index backups, dataset versions and some "
			   "renames cannot be stored",
			   store->name);
	else if (writes && store->ops->space(store, &total_bytes, &free_bytes) == 0 &&
		 free_bytes < total_bytes / 100)
		doctor_add(rows, role, DOCTOR_WARNING, "free some space there, or writes to it will fail",
			   "%s has only %s free", store->name, units_size(free_bytes).text);
	else
		doctor_add(rows, role, DOCTOR_OK, NULL, "%s can be listed%s", store->name,
			   writes ? ", and is writable" : "");
}

static void doctor_bucket(json_t *rows, const char *role, struct store *store)
{
	struct error err, cause;
	const char *step;
	if (doctor_round_trip(store, &step, &cause) == 0) {
		doctor_add(rows, role, DOCTOR_OK, NULL, "%s allows list, write, read and delete",
			   store->name);
		return;
	}
	error_set(&err, 0, "can list, but not %s: %s", step, cause.text);
	doctor_add_store_error(rows, role, role, "check the bucket's policy", &err);
}

/* What the probe has learnt, which any write sets off. */
static void doctor_server(json_t *rows, struct store *store)
{
	g_autoptr(json_t) server = store->ops->describe(store);
	g_autoptr(GString) supported = g_string_new(NULL), lacked = g_string_new(NULL);
	json_t *features = json_object_get(server, "features"), *answer;
	const char *name, *failure = json_string_value(json_object_get(server, "probe_error"));
	json_object_foreach (features, name, answer) {
		GString *names = json_is_true(answer) ? supported : lacked;
		g_string_append_printf(names, "%s%s", names->len ? ", " : "", name);
	}
	g_autofree char *answers = g_strdup_printf("%s supports: %s; it lacks: %s", store->name,
						   supported->len ? supported->str : "nothing known",
						   lacked->len ? lacked->str : "nothing known");
	if (failure)
		doctor_add(rows, "server", DOCTOR_WARNING,
			   "let the credentials write and delete under .tierfs/",
			   "%s. Its probe did not finish: %s", answers, failure);
	else if (json_is_false(json_object_get(features, "put_if_free")) ||
		 json_is_false(json_object_get(features, "put_if_match")))
		doctor_add(rows, "server", DOCTOR_WARNING, "let only one node at a time write each file",
			   "%s. So two nodes that write a file at once may overwrite each other", answers);
	else
		doctor_add(rows, "server", DOCTOR_OK, NULL, "%s", answers);
}

static void doctor_store(json_t *rows, const char *role, struct store *store, bool writes)
{
	struct error err;
	int keys = store->ops->find_keys ? store->ops->find_keys(store, &err) : 0;
	if (keys < 0) {
		doctor_add_store_error(rows, "credentials", role,
				       "give the user who mounts credentials, as for the AWS CLI", &err);
		return;
	}
	if (store->remote)
		doctor_add(rows, "credentials", DOCTOR_OK, NULL, "%s for %s",
			   keys ? "keys were found" : "none are used", store->name);
	if (store->ops->check(store, &err) < 0) {
		doctor_add_store_error(rows, role, role,
				       "check its path and endpoint, and that its disk or server is up",
				       &err);
	} else if (!store->remote) {
		doctor_directory(rows, role, store, writes);
	} else if (!writes || store->read_only) {
		doctor_add(rows, role, DOCTOR_OK, NULL, "%s can be listed", store->name);
	} else {
		doctor_bucket(rows, role, store);
		doctor_server(rows, store);
	}
}

/* Against the store's server if that has answered, and otherwise as far as the kernel knows. */
static void doctor_clock(json_t *rows, const struct store *store)
{
	if (store && store->meter.dated) {
		long long ahead_s = store->meter.ahead_s, off_s = llabs(ahead_s);
		if (off_s < SKEW_WARNING_S)
			doctor_add(rows, "clock", DOCTOR_OK, NULL, "within a minute of the server's");
		else
			doctor_add(rows, "clock", off_s < SKEW_PROBLEM_S ? DOCTOR_WARNING : DOCTOR_PROBLEM,
				   SET_THE_CLOCK, "%s %s the server's, and S3 refuses requests at 15m",
				   units_duration(MIN(off_s, INT32_MAX) * NS_PER_S).text,
				   ahead_s > 0 ? "ahead of" : "behind");
		return;
	}
	int state = adjtimex(&(struct timex){0});
	if (state < 0)
		doctor_add(rows, "clock", DOCTOR_SKIPPED, "run 'timedatectl' on the host",
			   "the kernel will not say whether it is synchronised");
	else if (state == TIME_ERROR)
		doctor_add(rows, "clock", DOCTOR_WARNING, SET_THE_CLOCK,
			   "not synchronised, so files' times and ages may drift");
	else
		doctor_add(rows, "clock", DOCTOR_OK, NULL, "synchronised");
}

/* Opens a store of its own. Returns it, or NULL. */
static struct store *doctor_place(json_t *rows, const char *role, const struct store_setup *setup,
				  bool writes)
{
	struct error err;
	struct store *store = NULL;
	if (store_open(setup, &store, &err) < 0)
		doctor_add_store_error(rows, role, role, "correct its section of the config", &err);
	else
		doctor_store(rows, role, store, writes);
	return store;
}

static void doctor_close(struct store *store)
{
	if (store)
		store->ops->close(store);
}

/* One that is failing has a finding already, and may hang. */
static bool doctor_shared_is_failing(struct engine *engine)
{
	json_t *described = engine && engine->shared ? shared_describe(engine->shared) : NULL;
	bool failing = json_is_false(json_object_get(described, "healthy"));
	json_decref(described);
	return failing;
}

void doctor_stores(json_t *rows, const struct config *config, struct engine *engine)
{
	g_autofree char *node = g_strdup_printf("%08x%08x", g_random_int(), g_random_int());
	struct store_setup setup = {&config->shared.place, budget_new(config->memory_bytes), node,
				    config->index_path, .stall_ns = config->stall_ns};
	if (setup.place->path && !doctor_shared_is_failing(engine))
		doctor_close(doctor_place(rows, "shared", &setup, true));
	setup.place = &config->cold;
	struct store *own = engine ? NULL : doctor_place(rows, "cold", &setup, !config->read_only);
	if (engine)
		doctor_store(rows, "cold", engine->store, !config->read_only);
	doctor_clock(rows, engine ? engine->store : own);
	doctor_close(own);
	budget_free(setup.budget);
}
