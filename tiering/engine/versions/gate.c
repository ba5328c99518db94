#include "gate.h"

#include "engine/state/names.h"
#include "index/namespace.h"

/* Steps from *directory to the next one that is above the dataset, if there is one. */
static bool gate_descend(struct engine *engine, const char **rest, struct inode *directory)
{
	const char *slash = strchr(*rest, '/');
	if (!slash)
		return false;
	g_autofree char *name = g_strndup(*rest, (size_t)(slash - *rest));
	struct entry entry;
	*rest = slash + 1;
	return names_child(engine->index, directory->ino, name, &entry, directory) == 0;
}

static bool gate_is_private(const struct attributes *attributes)
{
	return !attributes->defaulted &&
	       (~attributes->mode & (S_IXGRP | S_IXOTH) || attributes->acls[ACL_KIND_ACCESS].count);
}

void gate_record(struct engine *engine, struct version_header *header)
{
	struct inode directory = {.ino = ROOT_INO};
	const struct attributes *attributes = &directory.attributes;
	const char *rest = header->dataset;
	for (uint32_t depth = 1; gate_descend(engine, &rest, &directory); depth++)
		if (gate_is_private(attributes)) {
			header->gate_depth = depth;
			header->gate_uid = attributes->uid;
		}
}

static bool gate_is_operators(const struct attributes *attributes)
{
	return attributes->uid == 0 || attributes->uid == geteuid();
}

static bool gate_is_owners(const struct attributes *attributes, const struct version_header *header)
{
	return attributes->uid == header->gate_uid || gate_is_operators(attributes);
}

bool gate_holds(struct engine *engine, const struct version_header *header)
{
	struct inode directory;
	const struct attributes *attributes = &directory.attributes;
	const char *rest = header->dataset;
	if (!header->gate_depth || header->imported)
		return true;
	if (index_get_inode(engine->index, ROOT_INO, &directory) < 0)
		return false;
	bool guarded = true;    /* Only an operator can have changed the way there, as by chown. */
	bool swappable = false; /* Others can have renamed a public directory of the same owner to there. */
	for (uint32_t depth = 1; depth <= header->gate_depth; depth++) {
		bool shared = attributes->mode & (S_IWGRP | S_IWOTH);
		guarded &= gate_is_operators(attributes) && !shared;
		swappable |= !gate_is_owners(attributes, header) || (shared && !(attributes->mode & S_ISVTX));
		if (!gate_descend(engine, &rest, &directory))
			return false;
	}
	return guarded || (gate_is_owners(attributes, header) && (!swappable || gate_is_private(attributes)));
}
