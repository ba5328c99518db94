#include "directory_write_id.h"

#include "directory_version.h"

#include <string.h>
#include <sys/xattr.h>
#include <xxhash.h>

#define WRITE_ID_XATTR XATTR_PREFIX "write"

/* What precedes a write id: the format, then the stem and key it belongs to. So an edit in place, a copy
 * that keeps xattrs and a second link all void it. */
static char *write_id_stamp(const char *key, const struct object *object)
{
	return g_strdup_printf("1 %.*s %016llx ", directory_stem_bytes(object->version), object->version,
			       (unsigned long long)XXH3_64bits(key, strlen(key)));
}

static char *write_id_xattr_of(const char *key)
{
	return g_strdup_printf(WRITE_ID_XATTR ".%016llx", (unsigned long long)XXH3_64bits(key, strlen(key)));
}

void directory_write_id_set(struct directory *directory, int fd, const char *key, const char *write_id)
{
	struct object object;
	struct stat st;
	if (!write_id || fstat(fd, &st) < 0 || directory_look(directory, fd, "", &object) < 0)
		return;
	/* Besides its source and this name it has a third, whose id may yet be needed. */
	g_autofree char *xattr = st.st_nlink > 2 ? write_id_xattr_of(key) : g_strdup(WRITE_ID_XATTR);
	g_autofree char *stamp = write_id_stamp(key, &object);
	g_autofree char *value = g_strconcat(stamp, write_id, NULL);
	AS_OWNER(fd, fsetxattr(fd, xattr, value, strlen(value), 0));
}

void directory_write_id_read(int fd, const char *key, const struct object *object, char ret[WRITE_ID_BYTES])
{
	g_autofree char *stamp = write_id_stamp(key, object);
	g_autofree char *own_xattr = write_id_xattr_of(key);
	const char *const xattrs[] = {WRITE_ID_XATTR, own_xattr};
	for (size_t i = 0; i < G_N_ELEMENTS(xattrs); i++) {
		char value[VERSION_BYTES + WRITE_ID_BYTES + 32] = "";
		if (AS_OWNER(fd, fgetxattr(fd, xattrs[i], value, sizeof(value) - 1)) > 0 &&
		    g_str_has_prefix(value, stamp))
			g_strlcpy(ret, value + strlen(stamp), WRITE_ID_BYTES);
	}
}
