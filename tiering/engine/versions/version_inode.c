#include "version_inode.h"

#include "engine/core/health.h"
#include "engine/core/work.h"
#include "engine/namespace/listing.h"
#include "engine/state/names.h"
#include "engine/wanted_pack.h"
#include "gate.h"
#include "index/namespace.h"
#include "version_pack.h"
#include "version_source.h"
#include "version_view.h"

/* How long a version that was deleted elsewhere may go on appearing here. */
#define RECHECK_NS (30 * NS_PER_S)

int version_inode_entry(const struct version *version, uint64_t ino, struct manifest_entry *ret)
{
	if (version_ino_number(ino) != VERSION_IMAGE_NUMBER || !version->pack)
		return manifest_get(version->manifest, version_ino_number(ino), ret);
	version_source_describe_image(version, ret);
	return 0;
}

int version_inode_get(struct engine *engine, uint64_t ino, struct version **ret_version,
		      struct manifest_entry *ret)
{
	*ret_version = catalog_find_slot(engine, ino % VERSION_ALIAS_BIT >> MANIFEST_ENTRY_BITS);
	int r = *ret_version ? version_inode_entry(*ret_version, ino, ret) : -ENOENT;
	return r == -ENOENT ? -ESTALE : r;
}

int version_inode_attributes(struct engine *engine, uint64_t ino, struct attributes *ret)
{
	if (!ino_is_version(ino)) {
		struct inode inode;
		TRY(index_get_inode(engine->index, ino, &inode));
		*ret = inode.attributes;
		return 0;
	}
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	TRY(version_inode_get(engine, ino, &version, &entry));
	*ret = entry.attributes;
	return 0;
}

int version_inode_find(struct engine *engine, uint64_t parent, const char *name, uint64_t *ret_ino)
{
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	TRY(version_inode_get(engine, parent, &version, &entry));
	g_autofree char *path = g_strconcat(entry.path, entry.path[0] ? "/" : "", name, NULL);
	uint64_t number;
	TRY(manifest_find(version->manifest, path, &number, &entry));
	*ret_ino = version_ino_beside(parent, number);
	return 0;
}

static int version_inode_load_work(struct engine *engine, const struct work *work, struct error *err)
{
	AUTO_VERSION struct version *version = NULL;
	int r = catalog_sync(engine, 0, err);
	if (r == 0)
		r = catalog_load(engine, work->name, &version, err);
	return r == 0 || r == -ENOENT ? 0 : r == -ECANCELED ? r : -EIO;
}

/* Returns the dataset, which the caller frees; or NULL for a name of another form than TREE@NAME. */
static char *version_inode_parse(struct engine *engine, const struct inode *directory, const char *name,
				 struct listed *ret)
{
	const char *mark = strrchr(name, '@');
	if (!mark || mark == name)
		return NULL;
	size_t suffix_bytes = g_str_has_suffix(mark, VERSION_ALIAS_SUFFIX) ? strlen(VERSION_ALIAS_SUFFIX) : 0;
	g_autofree char *own = g_strndup(mark + 1, strlen(mark + 1) - suffix_bytes);
	g_autofree char *above = NULL;
	if (!version_header_name_is_valid(own) || names_key(engine->index, directory, &above) < 0)
		return NULL;
	char *dataset = g_strdup_printf("%s%.*s", above, (int)(mark - name), name);
	*ret = catalog_name(dataset, strlen(dataset), own);
	return dataset;
}

bool version_inode_root_is_known(struct engine *engine, const struct inode *directory, const char *name)
{
	struct listed wanted;
	g_autofree char *dataset = version_inode_parse(engine, directory, name, &wanted);
	AUTO_VERSION struct version *version = dataset ? catalog_find(engine, wanted.name) : NULL;
	return (version && version->looked_up) ||
	       (directory->ino == ROOT_INO && g_str_has_prefix(name, PACK_IMAGE_PREFIX));
}

static int version_inode_find_named(struct engine *engine, const struct inode *directory, const char *name,
				    struct waiter *waiter, uint64_t *ret_ino)
{
	struct listed wanted;
	g_autofree char *dataset = version_inode_parse(engine, directory, name, &wanted);
	if (!dataset)
		return -EINVAL;
	AUTO_VERSION struct version *version = catalog_find(engine, wanted.name);
	struct work work = {.run = version_inode_load_work, .name = wanted.name, .pool = engine->move_pool};
	/* Names like icon@2x.png are common, and have to work with no cold tier. */
	bool reachable = !health_is_failing(engine, TIER_COLD, NULL);
	if (version && !catalog_is_of(version, dataset))
		return -ENOENT;
	if (version && version->manifest) {
		if (reachable && !catalog_is_fresh(engine, RECHECK_NS))
			work_start(engine, &work);
		if (!gate_holds(engine, &version->header))
			return -EACCES;
		bool alias = g_str_has_suffix(name, VERSION_ALIAS_SUFFIX);
		if (!alias)
			version->looked_up = true;
		*ret_ino = version_ino(version, 0) | (alias ? VERSION_ALIAS_BIT : 0);
		return 0;
	}

	g_autofree char *key = g_strconcat(dataset, "/", NULL);
	g_autoptr(GArray) listed = catalog_listed(engine, key, NULL);
	bool known = false;
	for (unsigned i = 0; i < listed->len; i++)
		known |= g_str_equal(g_array_index(listed, struct listed, i).name, wanted.name);
	struct entry live;
	g_autofree char *bare = g_strndup(name, (size_t)(strrchr(name, '@') - name));
	bool likely = index_get_entry(engine->index, directory->ino, bare, &live) == 0 && S_ISDIR(live.type);
	if (waiter->waited & WAIT_CATALOG ||
	    !(known || (reachable && (likely || !catalog_is_fresh(engine, CATALOG_VIEW_NS)))))
		return -ENOENT;
	return work_await(engine, &work, waiter, WAIT_CATALOG);
}

static int version_inode_find_image(struct engine *engine, const char *slot_text, uint64_t *ret_ino)
{
	guint64 slot;
	AUTO_VERSION struct version *version =
		g_ascii_string_to_unsigned(slot_text, 10, 0, UINT64_MAX, &slot, NULL) && slot_text[0] != '0'
			? catalog_find_slot(engine, slot)
			: NULL;
	if (!version || !version->pack)
		return -ENOENT;
	*ret_ino = version_ino(version, VERSION_IMAGE_NUMBER);
	return 0;
}

int version_inode_find_root(struct engine *engine, const struct inode *directory, const char *name,
			    struct waiter *waiter, uint64_t *ret_ino)
{
	if (directory->ino == ROOT_INO && g_str_has_prefix(name, PACK_IMAGE_PREFIX))
		return version_inode_find_image(engine, name + strlen(PACK_IMAGE_PREFIX), ret_ino);
	return version_inode_find_named(engine, directory, name, waiter, ret_ino);
}

static int version_inode_visit(struct engine *engine, const struct version *version,
			       const struct manifest_entry *entry, walk_fn *visit, void *arg,
			       struct error *err)
{
	struct inode inode;
	struct content content;
	g_autofree char *key = g_strconcat(version->header.dataset, "/", entry->path, NULL);
	if (!version->pack) /* So that a live file is found, and shared. */
		TRY(listing_ensure_above(engine, key, err));
	TRY(version_source_find(engine, version, entry, SOURCE_ANY, &content, err));
	int r = index_get_inode(engine->index, content.ino, &inode);
	return r == 0         ? visit(arg, &inode, &content)
	       : r == -ENOENT ? 0
			      : error_sys(err, r, "cannot read the index");
}

static bool version_inode_is_chosen(const struct version_inode_choice *choice,
				    const struct manifest_entry *entry, uint64_t number)
{
	return S_ISREG(entry->attributes.mode) && (!choice || choice->takes(choice->arg, number));
}

int version_inode_walk(struct engine *engine, uint64_t ino, const struct version_inode_choice *choice,
		       walk_fn *visit, void *arg, struct progress *progress, struct error *err)
{
	AUTO_VERSION struct version *version = NULL;
	struct manifest_entry entry;
	int r = version_inode_get(engine, ino, &version, &entry);
	if (r < 0)
		return error_sys(err, r, "cannot find that version");
	AUTO(version_view_clear) struct version_view view = {progress->user};
	if (!version_view_admits(&view, &entry))
		return 0;
	TRY(version_pack_load(engine, version, err));
	choice = version->pack ? NULL : choice;
	if (!S_ISDIR(entry.attributes.mode))
		return version_inode_is_chosen(choice, &entry, version_ino_number(ino))
			       ? version_inode_visit(engine, version, &entry, visit, arg, err)
			       : 0;

	/* All that is below a directory is together. */
	g_autofree char *prefix = g_strconcat(entry.path, entry.path[0] ? "/" : "", NULL);
	uint64_t number = 0;
	for (r = manifest_seek(version->manifest, prefix, &number); r == 0; number++) {
		if (engine->stopping || !progress->report(progress))
			return -ECANCELED;
		if ((r = manifest_get(version->manifest, number, &entry)) < 0 ||
		    !g_str_has_prefix(entry.path, prefix))
			break;
		bool admitted = version_view_admits(&view, &entry);
		if (!version_inode_is_chosen(choice, &entry, number) || !admitted)
			continue;
		bool packed = version->pack;
		TRY(version_inode_visit(engine, version, &entry, visit, arg, err));
		if (packed)
			break;
	}
	return r == -EIO ? catalog_manifest_error(engine, err) : 0;
}
