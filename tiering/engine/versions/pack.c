/* A record is a title, padded to TITLE_BYTES; then VERSION_BYTES for each part; then the checksums. */
#include "pack.h"

#include "base/json.h"
#include "catalog.h"
#include "engine/core/health.h"

#include <fcntl.h>
#include <xxhash.h>

#define PACK_FORMAT 1
#define TITLE_BYTES 512
/* A miss is rounded up to whole blocks, and every node downloads all of the checksums. So blocks are small
 * until there would be too many. */
#define BLOCK_BYTES_MIN (16 << 10)
#define BLOCKS_WANTED_MAX (UINT64_C(1) << 24)
#define PART_SUMS_MAX (PACK_PART_BYTES / BLOCK_BYTES_MIN)

struct pack_name pack_name(const struct version_header *header)
{
	/* A user chooses the id, and must not be able to choose the name of another version's pack. */
	g_autofree char *identity = g_strdup_printf("%s %" PRId64 " %s %s", header->id, header->created_s,
						    header->name, header->dataset);
	g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, identity, -1);
	struct pack_name name;
	g_snprintf(name.text, sizeof(name.text), "%s-%.32s", header->name, digest);
	return name;
}

char *pack_key(const struct pack_name *name)
{
	return g_strconcat(PACK_FOLDER, name->text, "/", NULL);
}

static uint64_t pack_blocks(const struct pack *pack, uint64_t bytes)
{
	return (bytes + pack->block_bytes - 1) / pack->block_bytes;
}

static uint64_t record_version_at(uint64_t part)
{
	return TITLE_BYTES + part * VERSION_BYTES;
}

/* Of the block that begins at or next after `offset_bytes`. */
static uint64_t record_sum_at(const struct pack *pack, uint64_t offset_bytes)
{
	return record_version_at(pack_parts(pack)) + pack_blocks(pack, offset_bytes) * sizeof(uint32_t);
}

static uint64_t record_bytes(const struct pack *pack)
{
	return record_sum_at(pack, pack->layout.image_bytes);
}

static int pack_local_error(const struct pack *pack, int result, struct error *err)
{
	return result < 0 ? error_set(err, -EIO,
				      "cannot use the files of the pack %s in the index directory: %s",
				      pack->name.text, g_strerror(-result))
			  : 0;
}

static int pack_open_file(const char *stem, const char *suffix, int flags)
{
	g_autofree char *path = g_strconcat(stem, suffix, NULL);
	int fd = open(path, O_RDWR | O_CLOEXEC | flags, 0600);
	return fd < 0 ? -errno : fd;
}

static struct pack *pack_new(const char *stem, const struct version_header *header, const char *record_suffix,
			     int flags)
{
	struct pack *pack = g_new(struct pack, 1);
	*pack = (struct pack){pack_name(header),
			      .record_fd = pack_open_file(stem, record_suffix, flags & O_CREAT),
			      .metadata_fd = pack_open_file(stem, PACK_METADATA_SUFFIX, flags)};
	return pack;
}

static void pack_choose_blocks(struct pack *pack)
{
	pack->block_bytes = BLOCK_BYTES_MIN;
	while (pack_blocks(pack, pack->layout.image_bytes) > BLOCKS_WANTED_MAX &&
	       pack->block_bytes < CHUNK_BYTES)
		pack->block_bytes *= 2;
}

int pack_begin(const char *stem, struct erofs_writing writing, struct pack **ret, struct error *err)
{
	struct pack *pack = *ret = pack_new(stem, writing.header, PACK_DRAFT_SUFFIX, O_CREAT | O_TRUNC);
	TRY(pack_local_error(pack, MIN(pack->record_fd, pack->metadata_fd), err));
	writing.fd = pack->metadata_fd;
	TRY(erofs_write(&writing, &pack->layout, err));
	pack_choose_blocks(pack);
	return pack_local_error(pack, ftruncate(pack->record_fd, (off_t)record_bytes(pack)) < 0 ? -errno : 0,
				err);
}

void pack_free(struct pack *pack)
{
	if (!pack)
		return;
	scope_close(&pack->record_fd);
	scope_close(&pack->metadata_fd);
	g_free(pack);
}

static json_t *pack_title(const struct pack *pack)
{
	return json_pack("{si,ss,sI,sI,sI,sI,sb}", "format", PACK_FORMAT, "name", pack->name.text, "bytes",
			 (json_int_t)pack->layout.image_bytes, "metadata_bytes",
			 (json_int_t)pack->layout.metadata_bytes, "part_bytes", (json_int_t)PACK_PART_BYTES,
			 "block_bytes", (json_int_t)pack->block_bytes, "acls", pack->layout.has_acls);
}

static json_t *pack_read_title(const struct pack *pack)
{
	char text[TITLE_BYTES];
	return transfer_read(pack->record_fd, text, sizeof(text), 0) < 0
		       ? NULL
		       : json_loadb(text, sizeof(text), 0, NULL);
}

struct pack *pack_reopen(const char *stem, const struct version_header *header)
{
	AUTO_PACK struct pack *pack = pack_new(stem, header, PACK_RECORD_SUFFIX, 0);
	g_autoptr(json_t) title = pack_read_title(pack);
	pack->layout = (struct erofs_layout){(uint64_t)lseek(pack->metadata_fd, 0, SEEK_END),
					     (uint64_t)json_integer_value(json_object_get(title, "bytes")),
					     json_is_true(json_object_get(title, "acls"))};
	pack_choose_blocks(pack);
	g_autoptr(json_t) wanted = pack_title(pack);
	return json_equal(title, wanted) &&
			       (uint64_t)lseek(pack->record_fd, 0, SEEK_END) == record_bytes(pack)
		       ? g_steal_pointer(&pack)
		       : NULL;
}

int pack_seal(const struct pack *pack, uint64_t *ret_bytes, struct error *err)
{
	g_autoptr(json_t) title = pack_title(pack);
	g_autofree char *text = json_dumps(title, JSON_COMPACT);
	g_autofree char *line = g_strdup_printf("%-*s\n", TITLE_BYTES - 1, text);
	*ret_bytes = record_bytes(pack);
	return pack_local_error(pack, transfer_write(pack->record_fd, line, TITLE_BYTES, 0), err);
}

int pack_download(struct engine *engine, const struct pack *pack, const struct object *record,
		  struct error *err)
{
	g_autofree char *key = g_strconcat(CATALOG_FOLDER PACK_RECORD_PREFIX, pack->name.text, NULL);
	uint64_t size_bytes = MIN(record->size_bytes, record_bytes(pack));
	AUTO_BUFFER struct buffer *buffer =
		budget_take(engine->budget, MIN(size_bytes, 8 * CHUNK_BYTES), BUDGET_DEMAND);
	for (uint64_t at = 0; at < size_bytes; at += buffer->bytes) {
		size_t bytes = MIN(buffer->bytes, size_bytes - at);
		TRY(health_note_cold(engine,
				     engine->store->ops->read(engine->store, key, record->version, at,
							      buffer->data, bytes, NULL, err),
				     err));
		TRY(pack_local_error(pack, transfer_write(pack->record_fd, buffer->data, bytes, at), err));
	}
	g_autoptr(json_t) title = pack_read_title(pack);
	g_autoptr(json_t) wanted = pack_title(pack);
	if (json_integer_value(json_object_get(title, "format")) > PACK_FORMAT)
		return error_set(err, -EPROTO,
				 "%s is of a newer format than this tierfs reads; upgrade tierfs", key);
	if (!json_equal(title, wanted) || record->size_bytes != record_bytes(pack))
		return error_set(err, -EBADMSG, "%s is damaged; restore it, or remove it and pack again",
				 key);
	return 0;
}

int pack_keep(const struct pack *pack, const char *stem, struct error *err)
{
	g_autofree char *draft = g_strconcat(stem, PACK_DRAFT_SUFFIX, NULL);
	g_autofree char *record = g_strconcat(stem, PACK_RECORD_SUFFIX, NULL);
	bool failed = fsync(pack->metadata_fd) < 0 || fsync(pack->record_fd) < 0 || rename(draft, record) < 0;
	return pack_local_error(pack, failed ? -errno : 0, err);
}

int pack_part_key(const struct pack *pack, uint64_t part, struct part_key *ret, struct error *err)
{
	uint32_t sums[PART_SUMS_MAX];
	size_t bytes = pack_blocks(pack, pack_part_bytes(pack, part)) * sizeof(*sums);
	TRY(pack_local_error(
		pack,
		transfer_read(pack->record_fd, sums, bytes, record_sum_at(pack, part * PACK_PART_BYTES)),
		err));
	g_snprintf(ret->text, sizeof(ret->text), PACK_FOLDER "%s/%06" PRIu64 "-%016" PRIx64, pack->name.text,
		   part, (uint64_t)XXH3_64bits(sums, bytes));
	return 0;
}

/* `data` has `bytes` of the image from `offset_bytes` on, which is where the block begins. */
static uint32_t block_sum(const struct pack *pack, uint64_t offset_bytes, const char *data, size_t bytes)
{
	return GUINT32_TO_LE((uint32_t)XXH3_64bits_withSeed(data, MIN(bytes, pack->block_bytes),
							    offset_bytes / pack->block_bytes));
}

int pack_note_bytes(const struct pack *pack, uint64_t part, const char *data, struct error *err)
{
	uint32_t sums[PART_SUMS_MAX];
	size_t count = 0, bytes = pack_part_bytes(pack, part);
	uint64_t offset_bytes = part * PACK_PART_BYTES;
	for (size_t at = 0; at < bytes; at += pack->block_bytes)
		sums[count++] = block_sum(pack, offset_bytes + at, data + at, bytes - at);
	return pack_local_error(pack,
				transfer_write(pack->record_fd, sums, count * sizeof(*sums),
					       record_sum_at(pack, offset_bytes)),
				err);
}

int pack_note_stored(const struct pack *pack, uint64_t part, const char *cold_version, struct error *err)
{
	char field[VERSION_BYTES] = {0};
	g_strlcpy(field, cold_version, sizeof(field));
	return pack_local_error(
		pack, transfer_write(pack->record_fd, field, sizeof(field), record_version_at(part)), err);
}

int pack_forget_from(const struct pack *pack, uint64_t offset_bytes, struct error *err)
{
	bool failed = ftruncate(pack->record_fd, (off_t)record_sum_at(pack, offset_bytes)) < 0 ||
		      ftruncate(pack->record_fd, (off_t)record_bytes(pack)) < 0 || fsync(pack->record_fd) < 0;
	return pack_local_error(pack, failed ? -errno : 0, err);
}

int pack_check(const struct pack *pack, uint64_t offset_bytes, const char *data, size_t bytes,
	       struct error *err)
{
	size_t count = pack_blocks(pack, bytes);
	g_autofree uint32_t *sums = g_new(uint32_t, count);
	TRY(pack_local_error(pack,
			     transfer_read(pack->record_fd, sums, count * sizeof(*sums),
					   record_sum_at(pack, offset_bytes)),
			     err));
	for (size_t block = 0, at = 0; block < count; block++, at += pack->block_bytes)
		if (block_sum(pack, offset_bytes + at, data + at, bytes - at) != sums[block])
			return error_set(err, -EBADMSG,
					 "part %" PRIu64 " of " PACK_FOLDER
					 "%s does not match its checksums; 'tierfs dataset verify' lists the "
					 "files that are damaged",
					 (offset_bytes + at) / PACK_PART_BYTES, pack->name.text);
	return 0;
}

int pack_accept(const struct pack *pack, uint64_t offset_bytes, char *data, size_t bytes, struct error *err)
{
	uint64_t metadata_bytes = pack->layout.metadata_bytes, end_bytes = offset_bytes + bytes;
	if (offset_bytes % pack->block_bytes ||
	    (bytes % pack->block_bytes && end_bytes != pack->layout.image_bytes))
		return error_set(err, -EINVAL, "only whole blocks of a pack can be checked");
	if (offset_bytes < metadata_bytes)
		TRY(pack_local_error(pack,
				     transfer_read(pack->metadata_fd, data,
						   MIN(end_bytes, metadata_bytes) - offset_bytes,
						   offset_bytes),
				     err));
	return pack_check(pack, offset_bytes, data, bytes, err);
}

/* The checksums vouch for the bytes, so a part that was copied or touched will do as well as the original. */
static int pack_read_part(struct engine *engine, const struct pack *pack, uint64_t part,
			  uint64_t offset_bytes, char *data, size_t bytes, struct error *err)
{
	struct store *store = engine->store;
	struct part_key key;
	struct object object;
	TRY(pack_part_key(pack, part, &key, err));
	TRY(pack_local_error(
		pack, transfer_read(pack->record_fd, object.version, VERSION_BYTES, record_version_at(part)),
		err));
	object.version[VERSION_BYTES - 1] = '\0';
	int r = store->ops->read(store, key.text, object.version, offset_bytes, data, bytes, NULL, err);
	if (r != -ESTALE)
		return r;
	r = store->ops->stat(store, key.text, &object, &(struct store_details){0}, err);
	if (r == -ENOENT || (r == 0 && object.size_bytes != pack_part_bytes(pack, part)))
		return error_set(err, -ENOENT,
				 "%s is missing or cut short; restore it, unless its version was deleted",
				 key.text);
	TRY(r);
	TRY(pack_note_stored(pack, part, object.version, err));
	return store->ops->read(store, key.text, object.version, offset_bytes, data, bytes, NULL, err);
}

int pack_read_stored(struct engine *engine, const struct pack *pack, uint64_t offset_bytes, char *data,
		     size_t bytes, int64_t since_ns, struct error *err)
{
	for (size_t done = 0, step; done < bytes; done += step) {
		uint64_t at = offset_bytes + done;
		step = MIN(bytes - done, PACK_PART_BYTES - at % PACK_PART_BYTES);
		struct cold_wait wait = {since_ns};
		int r;
		do
			r = pack_read_part(engine, pack, at / PACK_PART_BYTES, at % PACK_PART_BYTES,
					   data + done, step, err);
		while (health_retry_cold(engine, &r, &wait, err));
		TRY(r);
		engine->tier[TIER_COLD].read_bytes += step;
	}
	return 0;
}

int pack_read(struct engine *engine, const struct pack *pack, uint64_t offset_bytes, char *data, size_t bytes,
	      int64_t since_ns, struct error *err)
{
	uint64_t start = offset_bytes / pack->block_bytes * pack->block_bytes;
	uint64_t end =
		MIN(pack_blocks(pack, offset_bytes + bytes) * pack->block_bytes, pack->layout.image_bytes);
	AUTO_BUFFER struct buffer *wider =
		end - start > bytes ? budget_take(engine->budget, end - start, BUDGET_DEMAND) : NULL;
	char *blocks = wider ? wider->data : data;
	uint64_t stored = CLAMP(pack->layout.metadata_bytes, start, end);
	int r = pack_read_stored(engine, pack, stored, blocks + (stored - start), end - stored, since_ns,
				 err);
	if (r == 0)
		r = pack_accept(pack, start, blocks, end - start, err);
	if (r == 0 && wider)
		memcpy(data, blocks + (offset_bytes - start), bytes);
	return r == -ENOENT || r == -EBADMSG || r == -ESTALE ? -EIO : r;
}
