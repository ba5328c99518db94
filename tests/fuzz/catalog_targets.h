/* Manifests and bundles. The input is their text, which is compressed here, so that damage gets past zstd and
 * tar. */
#pragma once

#include "manifest/bundle.h"
#include "manifest/bundle_read.h"
#include "manifest/compressed.h"
#include "manifest/line.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/mman.h>
#include <zstd.h>

#define SAMPLE_VERSION_HEADER \
	"{\"format\":1,\"dataset\":\"sets/" \
	"a%20b\",\"name\":\"v2\",\"id\":\"8f1f7e0c-2a53-4b0e-9c3e-7d1b6a5e4f21\"," \
	"\"message\":\"m\",\"created_s\":7,\"complete\":true,\"copied\":false,\"entries\":4,\"files\":1," \
	"\"bytes\":2}\n"
#define SAMPLE_ENTRIES \
	"40755\t0\t0\t1\t0\t\t\t\n40755\t0\t0\t-1\t0\t\t\td\n40700\t5\t6\t1\t0\t\t\td/e%0A\n" \
	"100644\t0\t0\t1\t2\t\tbundle\td/f\n"
/* A member is its name, a newline and its bytes. */
#define SAMPLE_MEMBERS \
	"bundle.json\n" SAMPLE_VERSION_HEADER "\fMANIFEST\n" SAMPLE_ENTRIES \
	"\fdata/\n\fdata/d/\n\fdata/d/e%0A/\n\fdata/d/f\nhi"

static inline int target_read_bytes(void *bytes, uint64_t offset_bytes, void *buffer, size_t count,
				    struct error *err)
{
	memcpy(buffer, (const char *)bytes + offset_bytes, count);
	return 0;
}

static inline bool target_manifest(const GString *input)
{
	g_autofree char *compressed = g_malloc(ZSTD_compressBound(input->len));
	size_t bytes = ZSTD_compress(compressed, ZSTD_compressBound(input->len), input->str, input->len, 1);
	struct version_header header;
	struct error err;
	compressed_read(target_read_bytes, input->str, input->len, &header, NULL, &err);
	AUTO_MANIFEST struct manifest *manifest = NULL;
	g_assert_true(manifest_create(g_get_tmp_dir(), true, &manifest, &err) == 0);
	if (compressed_read(target_read_bytes, compressed, bytes, &header, manifest, &err) < 0 ||
	    !header.complete)
		return false;

	/* Each entry stays in the tree, is found by its path, and lies in a directory. */
	for (uint64_t number = 1, found; number < manifest->entries; number++) {
		struct manifest_entry entry, other;
		g_assert_true(manifest_get(manifest, number, &entry) == 0);
		g_autofree char *rooted = g_strconcat("/", entry.path, NULL);
		g_autofree char *plain = g_canonicalize_filename(rooted, NULL);
		g_assert_cmpstr(rooted, ==, plain);
		g_assert_true(manifest_find(manifest, entry.path, &found, &other) == 0 && found == number);
		g_autofree char *above = g_path_get_dirname(rooted);
		g_assert_true(manifest_find(manifest, above + 1, &found, &other) == 0 &&
			      S_ISDIR(other.attributes.mode));
	}
	return true;
}

static inline void target_add_member(struct archive *archive, const char *name, const char *text,
				     GString *sums)
{
	bool is_directory = g_str_has_suffix(name, "/");
	struct archive_entry *member = archive_entry_new();
	archive_entry_copy_pathname(member, name);
	archive_entry_set_mode(member, is_directory ? S_IFDIR : S_IFREG);
	archive_entry_set_size(member, is_directory ? 0 : (int64_t)strlen(text));
	if (archive_write_header(archive, member) == ARCHIVE_OK && !is_directory)
		archive_write_data(archive, text, strlen(text));
	archive_entry_free(member);
	g_autofree char *sum = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
	if (sums && !is_directory)
		g_string_append_printf(sums, "%s  %s\n", sum, name);
}

static inline int target_note_entry(void *bytes, struct manifest_entry *entry, const struct sha256 *sha256,
				    struct error *err)
{
	g_assert_true(!entry->path[0] || (entry->path[0] != '/' && manifest_path_is_safe(entry->path)));
	*(uint64_t *)bytes += S_ISREG(entry->attributes.mode) ? entry->size_bytes : 0;
	return 0;
}

static inline bool target_bundle(const GString *input)
{
	AUTO_CLOSE int fd = memfd_create("bundle", MFD_CLOEXEC);
	struct archive *archive = archive_write_new();
	archive_write_set_format_gnutar(archive);
	archive_write_open_fd(archive, fd);
	g_autoptr(GString) sums = g_string_new(NULL);
	g_auto(GStrv) members = g_strsplit(input->str, "\f", -1);
	for (char **member = members; *member; member++) {
		char *text = *member;
		g_autofree char *name = g_uri_unescape_string(strsep(&text, "\n"), NULL);
		target_add_member(archive, name ? name : "", text ? text : "", sums);
	}
	target_add_member(archive, BUNDLE_SUMS, sums->str, NULL);
	archive_write_free(archive);
	lseek(fd, 0, SEEK_SET);

	struct version_header header;
	struct sha256 fingerprint;
	struct error err;
	uint64_t bytes = 0;
	if (bundle_read(&(struct bundle_reading){fd, g_get_tmp_dir(), &bytes, .entry = target_note_entry},
			&header, &fingerprint, &err) < 0)
		return false;
	g_autofree char *expected = g_compute_checksum_for_string(G_CHECKSUM_SHA256, sums->str, -1);
	g_assert_cmpstr(fingerprint.hex, ==, expected);
	g_assert_true(bytes == header.bytes && manifest_path_is_safe(header.dataset));
	return true;
}
