#include "markers.h"

#include "conditions.h"
#include "former.h"
#include "links.h"
#include "object.h"
#include "probe.h"
#include "suspects.h"

#include <string.h>
#include <sys/stat.h>

#define NEIGHBOURS_MAX 8
#define PUT_TRIES 3

enum marker {
	MARKER_SLASH,
	MARKER_BARE,
	MARKER_FOLDER,
	MARKER_INNER_FOLDER,
	MARKER_COUNT
};

/* What follows the directory's name. */
static const char *const endings[MARKER_COUNT] = {"/", "", S3_FOLDER_SUFFIX, "/" S3_FOLDER_SUFFIX};

struct findings {
	bool occupied;
	bool present[MARKER_COUNT]; /* An empty object has that key. */
	bool unseen[MARKER_COUNT];  /* No listing has covered it. */
};

bool s3_marker_is_inside(const struct s3_item *item)
{
	return !item->directory && !item->size_bytes &&
	       (!item->part->len || (item->part->len == strlen(S3_FOLDER_SUFFIX) &&
				     g_str_equal(item->part->str, S3_FOLDER_SUFFIX)));
}

static GString *marker_key(const GString *key, enum marker marker)
{
	return g_string_append(g_string_new_len(key->str, (gssize)key->len - 1), endings[marker]);
}

/* Only objects count: MinIO can go on showing a prefix whose keys are gone. */
static int markers_look_inside(struct s3 *s3, const GString *key, struct findings *found, struct error *err)
{
	AUTO(s3_page_clear) struct s3_page page = {.deep = true};
	do {
		TRY(s3_page_next(s3, key, 2, &page, err));
		for (unsigned i = 0; i < page.items->len; i++) {
			const struct s3_item *item = page.items->pdata[i];
			if (s3_marker_is_inside(item))
				found->present[item->part->len ? MARKER_INNER_FOLDER : MARKER_SLASH] = true;
			else
				found->occupied = true;
		}
	} while (page.token && !found->occupied);
	return 0;
}

static void markers_note(struct s3 *s3, const struct s3_item *item, const char *ending,
			 struct findings *found)
{
	for (int marker = 0; marker < MARKER_COUNT; marker++)
		if (g_str_equal(ending, endings[marker]) && !item->size_bytes) {
			found->present[marker] = true;
			return;
		}
	found->occupied |= *ending == '/';
	if (g_str_equal(ending, S3_LINK_SUFFIX))
		s3_links_note_seen(s3);
}

/* All the keys start with the name, so one short listing usually covers them. */
static int markers_find(struct s3 *s3, const GString *key, struct findings *found, struct error *err)
{
	*found = (struct findings){0};
	if (key->len < 2 || key->str[key->len - 2] == '/' ||
	    g_str_equal(key->str, s3->client.settings.prefix))
		return markers_look_inside(s3, key, found, err);
	g_autoptr(GString) name = marker_key(key, MARKER_BARE);
	AUTO(s3_page_clear) struct s3_page page = {.deep = true};
	int r = s3_page_next(s3, name, NEIGHBOURS_MAX, &page, err);
	if (r == -EACCES) /* A policy may allow only what is inside. */
		return markers_look_inside(s3, key, found, err);
	TRY(r);
	for (unsigned i = 0; i < page.items->len; i++) {
		const struct s3_item *item = page.items->pdata[i];
		g_autofree char *ending = g_strconcat(item->part->str, item->directory ? "/" : "", NULL);
		if (strlen(item->part->str) == item->part->len)
			markers_note(s3, item, ending, found);
		else
			found->occupied |= *ending == '/';
	}
	found->present[MARKER_BARE] &= !g_str_has_suffix(name->str, S3_FOLDER_SUFFIX); /* It is another's. */
	found->unseen[MARKER_FOLDER] = page.token;
	return page.token && !found->occupied ? markers_look_inside(s3, key, found, err) : 0;
}

/* -ENOENT unless it is there, and is a marker. */
static int marker_head(struct s3 *s3, const GString *marker, struct object *ret,
		       struct store_details *ret_details, struct error *err)
{
	if (marker->len > S3_KEY_BYTES_MAX)
		return -ENOENT;
	TRY(s3_head(s3, marker, ret, ret_details, NULL, err));
	return S_ISDIR(ret->attributes.mode) ? 0 : -ENOENT;
}

int s3_markers_stat(struct s3 *s3, const GString *key, struct object *ret, struct store_details *ret_details,
		    struct error *err)
{
	struct findings found;
	TRY(markers_find(s3, key, &found, err));
	for (int marker = 0; marker < MARKER_COUNT; marker++) {
		/* Hadoop's have no attributes, so they matter only where there is nothing else. */
		bool hadoop = marker == MARKER_FOLDER || marker == MARKER_INNER_FOLDER;
		if ((!found.present[marker] && !found.unseen[marker]) || (hadoop && found.occupied))
			continue;
		g_autoptr(GString) whole = marker_key(key, marker);
		int r = marker_head(s3, whole, ret, ret_details, err);
		if (r == 0 && marker == MARKER_BARE)
			s3_suspects_note_directory(s3, whole);
		if (r != -ENOENT && !(marker == MARKER_BARE && (r == -EACCES || r == -ENODATA)))
			return r;
	}
	if (!found.occupied && !g_str_equal(key->str, s3->client.settings.prefix))
		return s3_fail(&s3->client, key, err, -ENOENT, "it does not exist");
	s3_guess(s3, true, s3->opened_ns, ret);
	ret->guessed = false;
	return 0;
}

static int marker_check_moved(struct s3 *s3, const GString *key, struct store_removal *removal,
			      struct error *err)
{
	struct object now;
	struct store_details details;
	int r = marker_head(s3, key, &now, &details, err);
	if (r < 0)
		return r == -ENOENT || r == -EACCES || r == -ENODATA ? 0 : r;
	if (now.attributes.defaulted ||
	    attributes_grant_alike(&now.attributes, &removal->expected.attributes))
		return 0;
	removal->changed = true;
	removal->expected.attributes = now.attributes;
	g_strlcpy(removal->write_id, details.write_id, sizeof(removal->write_id));
	return -ESTALE;
}

int s3_markers_remove(struct s3 *s3, const GString *key, struct store_removal *removal, struct error *err)
{
	struct findings found;
	TRY(markers_find(s3, key, &found, err));
	if (found.occupied)
		return -ENOTEMPTY;
	/* SeaweedFS goes on listing an emptied folder, and keeps its name from a file, until it is deleted.
	 */
	found.present[MARKER_SLASH] |= s3->client.is_seaweedfs;
	if (removal->moved && found.present[MARKER_SLASH])
		TRY(marker_check_moved(s3, key, removal, err));
	/* The one that has the directory's mode goes last. */
	for (int marker = MARKER_COUNT - 1; marker >= 0; marker--) {
		if (!found.present[marker] && !found.unseen[marker])
			continue;
		g_autoptr(GString) whole = marker_key(key, marker);
		struct object object;
		int r = marker == MARKER_BARE || found.unseen[marker]
				? marker_head(s3, whole, &object, NULL, err)
				: 0;
		if (r == 0)
			r = s3_delete(s3, whole, err);
		if (r != -ENOENT)
			TRY(r);
	}
	return 0;
}

static int marker_put(struct s3 *s3, struct store_change change, const GString *key, bool conditional,
		      struct object *ret, struct error *err)
{
	AUTO(s3_former_clear) struct s3_former former = {.key = g_string_new_len(key->str, (gssize)key->len)};
	int r = s3_head(s3, key, &former.object, NULL, &former.reply, err);
	if (r < 0 && r != -ENOENT)
		return r;
	if (r == -ENOENT && change.only_times) { /* It may be there without this marker. */
		int found = s3_markers_stat(s3, key, ret, NULL, err);
		TRY(found == -ENOENT ? -ESTALE : found);
	}
	if (r == 0)
		store_note_former(&change, &former.object.attributes);
	*ret = (struct object){.attributes = change.attributes};
	/* A key that ends in a slash can hold data. That keeps the directory in being, and must stay (I7). */
	if (r == 0 && former.object.size_bytes)
		return 0;
	g_strlcpy(ret->version, "dir", VERSION_BYTES);
	if (r == 0 && attributes_equal(&change.attributes, &former.object.attributes))
		return 0;
	if (r == 0 && !attributes_grant_alike(&change.attributes, &former.object.attributes))
		s3_former_outlast(s3, &change, &former.reply);

	AUTO_CALL struct s3_call call = {.method = "PUT", .key = key, .brief = true};
	TRY(s3_former_add_headers(s3, &call, &change, &former, err));
	TRY(s3_former_add_tags(s3, &call, &former, err));
	s3_call_body(&call, "", 0);
	char version[VERSION_BYTES];
	if (conditional && r == -ENOENT)
		s3_conditions_add(s3, &call, FEATURE_PUT_IF_FREE, NULL);
	else if (conditional && s3_version_from_etag(http_header(&former.reply, "etag"), version))
		s3_conditions_add(s3, &call, FEATURE_PUT_IF_MATCH, version);
	TRY(s3_proceed(s3, &change, 0, err));
	r = s3_call_run(&s3->client, &call, err);
	return conditional && (r == -ENOENT || s3_call_is_unsupported(&call, r)) ? -ESTALE : r;
}

int s3_marker_put(struct s3 *s3, struct store_change *change, const GString *key, struct object *ret,
		  struct error *err)
{
	*ret = (struct object){.attributes = change->attributes, .version = "dir"};
	if (!key->len)
		return 0; /* The top of a bucket has no key to mark. */

	/* Nodes may make one directory at once. The last try is for servers that keep no real markers. */
	s3_probe(s3);
	int r = -ESTALE;
	for (unsigned tries = 1; r == -ESTALE && tries <= PUT_TRIES; tries++)
		r = marker_put(s3, *change, key, tries < PUT_TRIES, ret, err);
	return r;
}
