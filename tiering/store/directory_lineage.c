#include "directory_lineage.h"

#include "base/clock.h"
#include "directory_version.h"

#include <inttypes.h>
#include <sys/xattr.h>

#define LINEAGE_XATTR XATTR_PREFIX "lineage"
#define FORMAT "1"
/* Setting the note moves the ctime too, by up to a tick of the kernel's clock. */
#define SLACK_US 12000
#define WRITE_TRIES 4

enum word {
	WORD_FORMAT,
	WORD_CTIME,
	WORD_STEM,
	WORD_VERSIONS
};

/* What a note is tied to. NULL if the filesystem does not show changes. */
static char *lineage_stem(struct directory *directory, int fd, int64_t *ret_ctime_us)
{
	struct object now;
	struct stat st;
	if (directory->is_fat || directory_look(directory, fd, "", &now) < 0 || fstat(fd, &st) < 0)
		return NULL;
	*ret_ctime_us = clock_from_timespec(st.st_ctim) / 1000;
	return g_strndup(now.version, directory_stem_bytes(now.version));
}

void directory_lineage_read(struct directory *directory, int fd, struct store_details *ret)
{
	char value[(WORD_VERSIONS + LINEAGE_MAX) * VERSION_BYTES] = "";
	int64_t ctime_us, noted_us;
	memset(ret->lineage, 0, sizeof(ret->lineage));
	if (AS_OWNER(fd, fgetxattr(fd, LINEAGE_XATTR, value, sizeof(value) - 1)) <= 0)
		return;
	g_autofree char *stem = lineage_stem(directory, fd, &ctime_us);
	g_auto(GStrv) words = g_strsplit(value, " ", -1);
	bool holds = stem && g_strv_length(words) > WORD_VERSIONS &&
		     g_str_equal(words[WORD_FORMAT], FORMAT) && g_str_equal(words[WORD_STEM], stem) &&
		     g_ascii_string_to_signed(words[WORD_CTIME], 10, ctime_us - SLACK_US, ctime_us, &noted_us,
					      NULL);
	for (int i = 0; holds && i < LINEAGE_MAX && words[WORD_VERSIONS + i]; i++)
		g_strlcpy(ret->lineage[i], words[WORD_VERSIONS + i], VERSION_BYTES);
}

void directory_lineage_write(struct directory *directory, int fd, const struct store_details *earlier,
			     const char *version)
{
	g_autoptr(GString) versions = g_string_new(NULL);
	for (int i = earlier->lineage[LINEAGE_MAX - 1][0] ? 1 : 0; earlier->lineage[i][0]; i++)
		g_string_append_printf(versions, "%s ", earlier->lineage[i]);
	g_string_append(versions, version);

	for (unsigned tries = 0; tries < WRITE_TRIES; tries++) {
		int64_t ctime_us;
		g_autofree char *stem = lineage_stem(directory, fd, &ctime_us);
		if (!stem)
			return;
		g_autofree char *value =
			g_strdup_printf(FORMAT " %" PRId64 " %s %s", ctime_us, stem, versions->str);
		if (AS_OWNER(fd, fsetxattr(fd, LINEAGE_XATTR, value, strlen(value), 0)) < 0)
			return;
		struct store_details noted;
		directory_lineage_read(directory, fd, &noted);
		if (noted.lineage[0][0])
			return;
	}
}
