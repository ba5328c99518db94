#include "base/acl.h"

#include "base/object.h"

#include <errno.h>
#include <glib.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>
#include <sys/stat.h>

#define RIGHTS_ALL (ACL_READ | ACL_WRITE | ACL_EXECUTE)
#define TAGS_NAMED (ACL_USER | ACL_GROUP)
#define TAGS_NEEDED (ACL_USER_OBJ | ACL_GROUP_OBJ | ACL_OTHER)

/* A tag is one bit, and these are their letters from the lowest up. An ACL has them in this order. */
static const char tag_letters[] = "uuggmo";
static const char right_letters[] = "rwx";

const char *acl_xattr_name(enum acl_kind kind)
{
	return kind == ACL_KIND_ACCESS ? "system.posix_acl_access" : "system.posix_acl_default";
}

int acl_kind_of_xattr(const char *name)
{
	for (int kind = 0; kind < ACL_KINDS; kind++)
		if (g_str_equal(name, acl_xattr_name(kind)))
			return kind;
	return -1;
}

bool acl_any(const struct attributes *attributes)
{
	return attributes->acls[ACL_KIND_ACCESS].count || attributes->acls[ACL_KIND_DEFAULT].count;
}

bool acl_equal(const struct attributes *a, const struct attributes *b)
{
	for (int kind = 0; kind < ACL_KINDS; kind++)
		if (a->acls[kind].count != b->acls[kind].count ||
		    memcmp(a->acls[kind].entries, b->acls[kind].entries,
			   a->acls[kind].count * sizeof(struct acl_entry)) != 0)
			return false;
	return true;
}

static bool acl_has_mask(const struct acl *acl)
{
	return acl->count > 3;
}

/* Where a mode has the entry's rights, or -1. */
static int acl_mode_shift(const struct acl *acl, const struct acl_entry *entry)
{
	if (entry->tag == (acl_has_mask(acl) ? ACL_MASK : ACL_GROUP_OBJ))
		return 3;
	return entry->tag == ACL_USER_OBJ ? 6 : entry->tag == ACL_OTHER ? 0 : -1;
}

static uint32_t acl_mode(const struct acl *acl)
{
	uint32_t mode = 0;
	for (const struct acl_entry *entry = acl->entries; entry < acl->entries + acl->count; entry++)
		if (acl_mode_shift(acl, entry) >= 0)
			mode |= (uint32_t)entry->rights << acl_mode_shift(acl, entry);
	return mode;
}

static void acl_set_mode(struct acl *acl, uint32_t mode)
{
	for (struct acl_entry *entry = acl->entries; entry < acl->entries + acl->count; entry++)
		if (acl_mode_shift(acl, entry) >= 0)
			entry->rights = mode >> acl_mode_shift(acl, entry) & RIGHTS_ALL;
}

struct acl acl_of(const struct attributes *attributes, enum acl_kind kind)
{
	struct acl acl = attributes->acls[kind];
	if (kind == ACL_KIND_ACCESS)
		acl_set_mode(&acl, attributes->mode);
	return acl;
}

/* By the kernel's rules. It would fail every access to a file whose ACL breaks them. */
static bool acl_is_valid(const struct acl *acl)
{
	unsigned tags = 0, last = 0;
	for (const struct acl_entry *entry = acl->entries; entry < acl->entries + acl->count; entry++) {
		unsigned tag = entry->tag;
		if (!tag || tag > ACL_OTHER || tag & (tag - 1) || tag < last ||
		    (tag == last && !(tag & TAGS_NAMED)) || entry->rights > RIGHTS_ALL ||
		    entry->id == (uint32_t)ACL_UNDEFINED_ID)
			return false;
		tags |= last = tag;
	}
	return !tags || ((tags & TAGS_NEEDED) == TAGS_NEEDED && (tags & ACL_MASK || !(tags & TAGS_NAMED)));
}

static void acl_keep(struct attributes *attributes, enum acl_kind kind, const struct acl *acl)
{
	attributes->acls[kind] = *acl;
	if (kind != ACL_KIND_ACCESS)
		return;
	acl_set_mode(&attributes->acls[kind], 0);
	if (!acl_has_mask(acl)) /* The mode says it all. */
		attributes->acls[kind].count = 0;
}

int acl_from_xattr(struct attributes *attributes, enum acl_kind kind, const void *value, size_t bytes)
{
	struct posix_acl_xattr_header header;
	struct posix_acl_xattr_entry stored;
	struct acl acl = {0};
	if (bytes > ACL_XATTR_BYTES_MAX)
		return -E2BIG;
	if (bytes) {
		if (bytes % sizeof(stored) != sizeof(header))
			return -EINVAL;
		memcpy(&header, value, sizeof(header));
		if (GUINT32_FROM_LE(header.a_version) != POSIX_ACL_XATTR_VERSION)
			return -EINVAL;
	}
	for (size_t at = sizeof(header); at < bytes; at += sizeof(stored)) {
		memcpy(&stored, (const char *)value + at, sizeof(stored));
		uint16_t tag = GUINT16_FROM_LE(stored.e_tag);
		acl.entries[acl.count++] =
			(struct acl_entry){tag, GUINT16_FROM_LE(stored.e_perm),
					   tag & TAGS_NAMED ? GUINT32_FROM_LE(stored.e_id) : 0};
	}
	if (!acl_is_valid(&acl))
		return -EINVAL;
	if (kind == ACL_KIND_ACCESS && acl.count)
		attributes->mode = (attributes->mode & ~(uint32_t)ACCESSPERMS) | acl_mode(&acl);
	acl_keep(attributes, kind, &acl);
	return 0;
}

size_t acl_to_xattr(const struct attributes *attributes, enum acl_kind kind, char ret[ACL_XATTR_BYTES_MAX])
{
	struct acl acl = acl_of(attributes, kind);
	struct posix_acl_xattr_header header = {GUINT32_TO_LE(POSIX_ACL_XATTR_VERSION)};
	char *end = mempcpy(ret, &header, sizeof(header));
	for (const struct acl_entry *entry = acl.entries; entry < acl.entries + acl.count; entry++) {
		uint32_t id = entry->tag & TAGS_NAMED ? entry->id : (uint32_t)ACL_UNDEFINED_ID;
		struct posix_acl_xattr_entry stored = {GUINT16_TO_LE(entry->tag),
						       GUINT16_TO_LE(entry->rights), GUINT32_TO_LE(id)};
		end = mempcpy(end, &stored, sizeof(stored));
	}
	return acl.count ? (size_t)(end - ret) : 0;
}

static void acl_format_entry(GString *text, enum acl_kind kind, const struct acl_entry *entry)
{
	g_string_append_printf(text, "%s%s%c:", text->len ? "," : "", kind == ACL_KIND_DEFAULT ? "d:" : "",
			       tag_letters[g_bit_nth_lsf(entry->tag, -1)]);
	if (entry->tag & TAGS_NAMED)
		g_string_append_printf(text, "%u", entry->id);
	g_string_append_c(text, ':');
	for (int i = 0; i < 3; i++)
		g_string_append_c(text, entry->rights & ACL_READ >> i ? right_letters[i] : '-');
}

char *acl_format(const struct attributes *attributes)
{
	if (!acl_any(attributes))
		return NULL;
	GString *text = g_string_new(NULL);
	for (int kind = 0; kind < ACL_KINDS; kind++) {
		struct acl acl = acl_of(attributes, kind);
		for (uint32_t i = 0; i < acl.count; i++)
			acl_format_entry(text, kind, &acl.entries[i]);
	}
	return g_string_free(text, FALSE);
}

static bool acl_parse_entry(const char *text, struct acl_entry *ret)
{
	g_auto(GStrv) fields = g_strsplit(text, ":", 3);
	if (g_strv_length(fields) != 3 || strlen(fields[0]) != 1 || strlen(fields[2]) != 3)
		return false;
	guint64 id = 0;
	bool named = fields[1][0];
	const char *letter = named ? strrchr(tag_letters, fields[0][0]) : strchr(tag_letters, fields[0][0]);
	if (!letter || (named && !g_ascii_string_to_unsigned(fields[1], 10, 0, UINT32_MAX, &id, NULL)))
		return false;
	*ret = (struct acl_entry){.tag = 1 << (letter - tag_letters), .id = (uint32_t)id};
	for (int i = 0; i < 3; i++) {
		if (fields[2][i] == right_letters[i])
			ret->rights |= ACL_READ >> i;
		else if (fields[2][i] != '-')
			return false;
	}
	return !named || ret->tag & TAGS_NAMED;
}

bool acl_parse(const char *text, struct attributes *attributes)
{
	struct acl acls[ACL_KINDS] = {0};
	g_auto(GStrv) entries = text && *text ? g_strsplit(text, ",", ACL_KINDS * ACL_ENTRIES_MAX + 1) : NULL;
	for (char **entry = entries; entry && *entry; entry++) {
		bool is_default = g_str_has_prefix(*entry, "d:");
		struct acl *acl = &acls[is_default ? ACL_KIND_DEFAULT : ACL_KIND_ACCESS];
		if (acl->count == ACL_ENTRIES_MAX ||
		    !acl_parse_entry(*entry + (is_default ? 2 : 0), &acl->entries[acl->count++]))
			return false;
	}
	if (!acl_is_valid(&acls[ACL_KIND_ACCESS]) || !acl_is_valid(&acls[ACL_KIND_DEFAULT]))
		return false;
	for (int kind = 0; kind < ACL_KINDS; kind++)
		acl_keep(attributes, kind, &acls[kind]);
	return true;
}

void acl_shut_out_others(struct attributes *attributes)
{
	attributes->mode &= ~(uint32_t)(S_IRWXG | S_IRWXO);
}

uint32_t acl_mode_alone(const struct attributes *attributes)
{
	return attributes->mode &
	       ~(uint32_t)(attributes->acls[ACL_KIND_ACCESS].count ? S_IRWXG | S_IRWXO : 0);
}

void acl_inherit(struct attributes *attributes, const struct attributes *directory, uint32_t umask)
{
	const struct acl *inherited = &directory->acls[ACL_KIND_DEFAULT];
	if (S_ISLNK(attributes->mode))
		return;
	attributes->mode &= ~(ACCESSPERMS & (inherited->count ? ~acl_mode(inherited) : umask));
	acl_keep(attributes, ACL_KIND_ACCESS, inherited);
	if (S_ISDIR(attributes->mode))
		acl_keep(attributes, ACL_KIND_DEFAULT, inherited);
}
