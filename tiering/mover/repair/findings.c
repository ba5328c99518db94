#include "mover/repair/findings.h"

#include "base/text.h"
#include "mover/namespace/names.h"

#define PAGE_INODES 1024

void finding_report(struct progress *progress, const char *key, bool repaired, const char *remedy,
		    const char *problem_format, ...)
{
	va_list args;
	va_start(args, problem_format);
	g_autofree char *raw = g_strdup_vprintf(problem_format, args);
	va_end(args);
	g_autofree char *path = text_escape(key[0] ? key : ".");
	g_autofree char *problem = text_escape(raw);
	g_autofree char *remedy_text = text_escape(remedy);
	json_t *finding = json_pack("{ss,ss,sb,ss}", "path", path, "problem", problem, "repaired", repaired,
				    "remedy", remedy_text);
	progress->found(progress, finding);
	json_decref(finding);
}

char *finding_name(struct tiers *tiers, uint64_t ino)
{
	char *key;
	return names_key_of(tiers->index, ino, &key) == 0 ? key : g_strdup_printf("(inode %" PRIu64 ")", ino);
}

static bool walk_collect(void *page, uint64_t ino)
{
	return g_array_append_val(page, ino)->len < PAGE_INODES;
}

int walk_inodes(struct tiers *tiers, inode_fn *visit, void *arg, struct progress *progress, struct error *err)
{
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	uint64_t ino = 0;
	do {
		if (tiers->stopping || !progress->report(progress))
			return -ECANCELED;
		int r = index_scan_inodes(tiers->index, ino, walk_collect, g_array_set_size(page, 0));
		for (unsigned i = 0; i < page->len && r != -EIO; i++) {
			struct inode inode;
			ino = g_array_index(page, uint64_t, i);
			if ((r = index_get_inode(tiers->index, ino, &inode)) == 0)
				TRY(visit(arg, &inode));
		}
		if (r == -EIO)
			return error_sys(err, r, "cannot read the index");
	} while (page->len == PAGE_INODES);
	return 0;
}
