#include "s3.h"

#include "base/clock.h"
#include "keys.h"
#include "links.h"
#include "list.h"
#include "multipart.h"
#include "object.h"
#include "page.h"
#include "probe.h"
#include "remove.h"
#include "stat.h"
#include "suspects.h"
#include "upload_journal.h"
#include "write.h"

#include <string.h>

#define OBJECT_BYTES_MAX (UINT64_C(5) << 40)

static int s3_find_keys(struct store *store, struct error *err)
{
	struct s3_credentials *credentials = s3_of(store)->client.credentials;
	AUTO(s3_keys_clear) struct s3_keys keys = {0};
	if (credentials)
		TRY(s3_credentials_get(credentials, &keys, err));
	return credentials != NULL;
}

static int s3_space(struct store *store, uint64_t *ret_total_bytes, uint64_t *ret_free_bytes)
{
	return -ENOTSUP;
}

static json_t *s3_describe(struct store *store)
{
	struct s3 *s3 = s3_of(store);
	json_t *server = json_object();
	s3_features_describe(&s3->features, server);
	s3_probe_describe(s3, server);
	throttle_describe(&s3->client.throttle, server);
	return server;
}

static void s3_close(struct store *store)
{
	struct s3 *s3 = s3_of(store);
	s3_client_close(&s3->client);
	g_hash_table_unref(s3->long_parts);
	g_hash_table_unref(s3->verdicts);
	g_free(s3->state_path);
	g_free(s3->opening);
	g_free(s3->node);
	g_free(s3->probe_failure);
	g_free(s3);
}

static const struct store_ops s3_ops = {
	.read = s3_read,
	.read_any = s3_read_any,
	.list = s3_list,
	.stat = s3_stat,
	.put = s3_put,
	.copy = s3_copy,
	.remove = s3_remove,
	.check = s3_check,
	.find_keys = s3_find_keys,
	.accepts = s3_accepts,
	.tidy = s3_tidy,
	.space = s3_space,
	.describe = s3_describe,
	.close = s3_close,
};

int s3_store_open(const struct store_setup *setup, struct store **ret, struct error *err)
{
	const struct config_cold *cold = setup->place;
	struct s3 *s3 = g_new(struct s3, 1);
	*s3 = (struct s3){
		.store = {.ops = &s3_ops,
			  .name = cold->path,
			  .read_only = cold->anonymous,
			  .remote = true,
			  .object_bytes_max = OBJECT_BYTES_MAX,
			  .directory_fd = -1,
			  .parallelism = cold->connections},
		.budget = setup->budget,
		.state_path = g_strdup(setup->state_path),
		.opening = g_uuid_string_random(),
		.opened_ns = clock_wall_ns(),
		.node = g_strdup(setup->node),
		.long_parts =
			g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_bytes_unref),
	};
	pthread_mutex_init(&s3->lock, NULL);
	pthread_mutex_init(&s3->probing, NULL);
	s3_suspects_open(s3);
	s3_links_open(s3);
	int r = s3_client_open(&s3->client, &s3->store, cold, err);
	if (r < 0) {
		s3_close(&s3->store);
		return r;
	}
	/* AWS takes more, and each part has to fit in memory. */
	if (s3->client.settings.aws)
		s3->store.object_bytes_max =
			MAX(OBJECT_BYTES_MAX,
			    S3_PARTS_MAX * MIN(budget_limit_bytes(s3->budget), S3_PART_BYTES_MAX));
	s3->store.key_bytes_safe = S3_KEY_BYTES_MAX - strlen(s3->client.settings.prefix);
	*ret = &s3->store;
	return 0;
}
