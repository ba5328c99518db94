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

void gate_record(struct engine *engine, struct version_header *header)
{
	struct inode directory = {.ino = ROOT_INO};
	const struct attributes *attributes = &directory.attributes;
	const char *rest = header->dataset;
	for (uint32_t depth = 1; gate_descend(engine, &rest, &directory); depth++)
		if (!attributes->defaulted &&
		    (~attributes->mode & (S_IXGRP | S_IXOTH) || attributes->acls[ACL_KIND_ACCESS].count)) {
			header->gate_depth = depth;
			header->gate_uid = attributes->uid;
		}
}

static bool gate_is_operators(const struct attributes *attributes)
{
	return attributes->uid == 0 || attributes->uid == geteuid();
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
	bool guarded = true; /* Only an operator can have changed the way there, as by chown. */
	for (uint32_t depth = 1; depth <= header->gate_depth; depth++) {
		guarded &= gate_is_operators(attributes) && !(attributes->mode & (S_IWGRP | S_IWOTH));
		if (!gate_descend(engine, &rest, &directory))
			return false;
	}
	return guarded || attributes->uid == header->gate_uid || gate_is_operators(attributes);
}
