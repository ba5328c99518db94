/* One chunk's object. It first holds a claim, which tells other nodes that one of them is fetching it. */
#include "chunk.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

/* A chunk with its checksum is longer than a claim, so the size tells the two apart. */
#define CLAIM_BYTES 16
#define TRAILER_BYTES sizeof(XXH128_canonical_t)
#define NOTE_BYTES_MAX 2048
#define NOTE_WORDS 7

void chunk_init(struct shared *shared, struct chunk *chunk, const struct shared_range *range, size_t at_bytes)
{
	*chunk = (struct chunk){.bytes = MIN(range->bytes - at_bytes, CHUNK_BYTES)};
	g_autofree char *identity =
		g_strdup_printf("%s\n%s\n%s\n%" PRIu64 " %zu", shared->cold_name, range->version, range->key,
				(range->offset_bytes + at_bytes) / CHUNK_BYTES, chunk->bytes);
	g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, identity, -1);
	snprintf(chunk->key, sizeof(chunk->key), SHARED_FOLDER "%.2s/%.*s", digest, SHARED_NAME_DIGITS,
		 digest);
	chunk->folder = 16 * g_ascii_xdigit_value(digest[0]) + g_ascii_xdigit_value(digest[1]);
	chunk->seed = XXH3_64bits(digest, SHARED_NAME_DIGITS);
}

void chunk_hold(struct shared *shared, struct chunk *chunk, const char *data)
{
	chunk->buffer = budget_take(shared->setup.budget, chunk->bytes + NOTE_BYTES_MAX + TRAILER_BYTES,
				    BUDGET_DEMAND);
	chunk->note_bytes = 0;
	if (data)
		memcpy(chunk->buffer->data, data, chunk->bytes);
}

void chunk_write_note(struct chunk *chunk, const struct object *object)
{
	const struct attributes *attributes = &object->attributes;
	if (object->guessed || !object->as_of_ns || !S_ISREG(attributes->mode))
		return;
	g_autofree char *acls = acl_format(attributes);
	chunk->note_bytes = (size_t)snprintf((char *)chunk->buffer->data + chunk->bytes, NOTE_BYTES_MAX,
					     "%" PRId64 " %" PRId64 " %d %u %u %u %s", object->as_of_ns,
					     attributes->mtime_ns, attributes->defaulted, attributes->mode,
					     attributes->uid, attributes->gid, acls ?: "");
}

void chunk_read_note(const struct chunk *chunk, struct object *object)
{
	g_autofree char *note = g_strndup((char *)chunk->buffer->data + chunk->bytes, chunk->note_bytes);
	g_auto(GStrv) words = g_strsplit(note, " ", NOTE_WORDS);
	int64_t numbers[NOTE_WORDS - 1];
	if (g_strv_length(words) != NOTE_WORDS)
		return;
	for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
		if (!g_ascii_string_to_signed(words[i], 10, INT64_MIN, INT64_MAX, &numbers[i], NULL))
			return;
	struct attributes attributes = {(uint32_t)numbers[3], (uint32_t)numbers[4], (uint32_t)numbers[5],
					numbers[1], numbers[2]};
	if (S_ISREG(attributes.mode) && acl_parse(words[NOTE_WORDS - 1], &attributes) &&
	    (object->guessed || numbers[0] > object->as_of_ns)) {
		object->attributes = attributes;
		object->as_of_ns = numbers[0];
		object->guessed = false;
	}
}

static size_t chunk_summed_bytes(const struct chunk *chunk)
{
	return chunk->bytes + chunk->note_bytes;
}

/* Seeded with the name, so that one chunk's bytes never pass for another's (I5). */
static XXH128_canonical_t chunk_checksum(const struct chunk *chunk)
{
	XXH128_canonical_t sum;
	XXH128_canonicalFromHash(
		&sum, XXH3_128bits_withSeed(chunk->buffer->data, chunk_summed_bytes(chunk), chunk->seed));
	return sum;
}

static int chunk_put(struct shared *shared, struct store *store, struct chunk *chunk,
		     const struct object *expected, const void *data, size_t bytes)
{
	struct error err = {"it changed meanwhile"};
	struct store_change change = {
		chunk->key, {S_IFREG | 0600, geteuid(), getegid(), clock_wall_ns()}, .expected = expected};
	struct object made;
	int r = store->ops->put(store, &change, &(struct store_source){-1, bytes, .data = data}, &made, &err);
	if (r == 0)
		chunk->claim = made;
	else if (r != -ESTALE)
		shared_fail_write(shared, r, err.text);
	if (r == -ENOSPC || r == -EDQUOT)
		trim_note(shared, chunk->folder, UINT64_MAX);
	return r;
}

static enum chunk_state chunk_claim(struct shared *shared, struct store *store, struct chunk *chunk,
				    const struct object *expected)
{
	if (!shared_takes_writes(shared))
		return CHUNK_ALONE;
	const uint64_t claim[CLAIM_BYTES / 8] = {GUINT64_TO_LE((uint64_t)clock_wall_ns()), g_random_int()};
	int r = chunk_put(shared, store, chunk, expected, claim, sizeof(claim));
	return r == 0 ? CHUNK_CLAIMED : r == -ESTALE ? CHUNK_COMING : CHUNK_ALONE;
}

static bool chunk_claim_is_fresh(const struct chunk *chunk)
{
	uint64_t made_ns;
	memcpy(&made_ns, chunk->buffer->data, sizeof(made_ns));
	return (uint64_t)clock_wall_ns() - GUINT64_FROM_LE(made_ns) + CHUNK_PATIENCE_NS <
	       2 * CHUNK_PATIENCE_NS;
}

static enum chunk_state chunk_examine(struct shared *shared, struct store *store, struct chunk *chunk)
{
	struct error err;
	struct object held;
	int r = store->ops->read_any(store, chunk->key, chunk->buffer->data, chunk->buffer->bytes, &held,
				     &err);
	if (r == -ENOENT)
		return chunk_claim(shared, store, chunk, NULL);
	if (r == -ESTALE)
		return CHUNK_COMING;
	if (r < 0) {
		shared_fail(shared, err.text);
		return CHUNK_ALONE;
	}
	if (held.size_bytes == CLAIM_BYTES)
		return chunk_claim_is_fresh(chunk) ? CHUNK_COMING : chunk_claim(shared, store, chunk, &held);
	if (held.size_bytes >= chunk->bytes + TRAILER_BYTES && held.size_bytes <= chunk->buffer->bytes) {
		chunk->note_bytes = held.size_bytes - chunk->bytes - TRAILER_BYTES;
		XXH128_canonical_t sum = chunk_checksum(chunk);
		if (memcmp(&sum, chunk->buffer->data + chunk_summed_bytes(chunk), sizeof(sum)) == 0)
			return CHUNK_FOUND;
	}
	shared->damaged++;
	return chunk_claim(shared, store, chunk, &held);
}

/* NULL if the tier is not to be used. */
static struct store *chunk_enter(struct shared *shared)
{
	struct store *store = NULL;
	struct error err;
	if (!shared->failing && shared_enter(shared, &store, &err) < 0)
		shared_fail(shared, err.text);
	return store;
}

enum chunk_state chunk_look(struct shared *shared, struct chunk *chunk)
{
	struct store *store = chunk_enter(shared);
	if (!store)
		return CHUNK_ALONE;
	enum chunk_state state = chunk_examine(shared, store, chunk);
	shared_leave(shared);
	return state;
}

int chunk_store(struct shared *shared, struct chunk *chunk)
{
	struct store *store = chunk_enter(shared);
	if (!store)
		return -EIO;
	XXH128_canonical_t sum = chunk_checksum(chunk);
	size_t stored_bytes = chunk_summed_bytes(chunk) + sizeof(sum);
	memcpy(chunk->buffer->data + chunk_summed_bytes(chunk), &sum, sizeof(sum));
	int r = chunk_put(shared, store, chunk, &chunk->claim, chunk->buffer->data, stored_bytes);
	shared_leave(shared);
	if (r == 0) {
		shared->refused_ns = 0;
		shared->written_bytes += chunk->bytes;
		trim_note(shared, chunk->folder, stored_bytes);
	}
	return r;
}

void chunk_unclaim(struct shared *shared, struct chunk *chunk)
{
	struct store *store = chunk_enter(shared);
	if (!store)
		return;
	store->ops->remove(store, &(struct store_removal){chunk->key, chunk->claim}, 1, &(struct error){""});
	shared_leave(shared);
}
