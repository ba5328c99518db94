/* Which copies a scrub reads, and what it makes of damage. */
#include "scrub.h"

#include "engine/commands/walk.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "findings.h"
#include "index/contents.h"

#define PAGE_CONTENTS 256

struct scrub_walk {
	const struct scrub *scrub;
	struct error *err;
};

static bool scrub_wants_local(const struct content *content)
{
	return !content->open && content->copy.form != COPY_NONE &&
	       (content->summed || content->copy.form == COPY_PARTIAL);
}

static bool scrub_wants_cold(const struct scrub *scrub, const struct content *content)
{
	return scrub->cold && !content->open && content->summed && content_flushed(content);
}

/* Returns 1 if it was repaired and 0 if not, with the remedy in `err`. */
static int scrub_repair_local(const struct scrub *scrub, const struct content *content, struct error *err)
{
	if (!content_flushed(content))
		return error_set(err, 0, "it is unflushed, so there is no other; write the file again");
	int r = content->summed ? scrub_fix_check_cold(scrub, content, err) : 0;
	if (r == 0 && content->copy.form == COPY_PLAIN) {
		r = scrub_fix_patch(scrub, content, err);
		if (r == 0)
			return error_set(err, 1, "rewritten from the cold tier");
		if (r != -ECANCELED &&
		    r != OUTDATED) /* Unless the copy is missing, either side may have failed. */
			r = r == -ENOENT ? 0 : scrub_fix_check_cold(scrub, content, err);
	}
	if (r == -ECANCELED)
		return r;
	/* I2: it may be all that is left of the file. An outage is no sign of that, and jobs must not go on
	 * reading bad bytes (I5). */
	if (r < 0 && r != -EHOSTUNREACH) {
		TRY(scrub_fix_check_unchanged(scrub->engine, content));
		struct error cause = *err;
		if (r != -ESTALE && r != -EBADMSG)
			return error_set(err, 0, "it is kept; scrub again once the cold copy can be read: %s",
					 cause.text);
		return error_set(err, 0, "it is kept, as the cold copy %s",
				 r == -ESTALE
					 ? "was changed or removed outside; 'tierfs refresh' accepts that"
					 : "is damaged too; write the file again");
	}
	r = scrub_fix_drop(scrub->engine, content, err);
	if (r == 0)
		return error_set(err, 1, "dropped, to be fetched again");
	return r == -EBUSY ? error_set(err, 0, "it is open and cannot be rewritten; close it and scrub again")
			   : r;
}

static int scrub_local(const struct scrub *scrub, const struct content *content, struct error *err)
{
	struct error cause = {""};
	FOR_EACH_DRIVE (drive, scrub->engine) /* Every copy would look damaged. */
		if (copy_is_on(&content->copy, drive->number) && health_drive_is_failing(drive, &cause))
			return error_set(err, -EIO, "%s is failing, so it cannot be scrubbed: %s",
					 drive_title(drive).text, cause.text);
	int r = scrub_fix_check_local(scrub, content, &cause);
	if (r != -EBADMSG)
		return r < 0 ? error_set(err, r, "%s", cause.text) : 0;
	TRY(scrub_fix_check_unchanged(scrub->engine, content));
	TRY(r = scrub_repair_local(scrub, content, err));
	g_autofree char *name = finding_name(scrub->engine, content->ino);
	finding_report(scrub->progress, name, r, err->text, "the %s copy is damaged: %s",
		       tier_name(copy_tier(&content->copy)), cause.text);
	return OUTDATED; /* That has judged the cold copy too. */
}

/* Any local copy has just been found good. */
static int scrub_cold(const struct scrub *scrub, const struct content *content, struct error *err)
{
	struct engine *engine = scrub->engine;
	struct error cause = {""};
	int r = scrub_fix_check_cold(scrub, content, &cause);
	if (r != -EBADMSG && r != -ESTALE && r != -EIO && r != -EACCES)
		return r < 0 ? error_set(err, r, "%s", cause.text) : 0;
	TRY(scrub_fix_check_unchanged(engine, content));

	g_autofree char *name = finding_name(engine, content->ino);
	if (r == -ESTALE || r == -EACCES) {
		finding_report(scrub->progress, name, false,
			       r == -ESTALE ? "see 'tierfs fsck'" : "give this node access to it",
			       "the cold copy cannot be read: %s", cause.text);
		return 0;
	}
	bool repairable = copy_is_whole(&content->copy) && !engine->read_only;
	if (repairable)
		TRY(scrub_fix_upload_again(engine, content, false, err));
	finding_report(scrub->progress, name, repairable,
		       repairable          ? "queued to be written again from the local copy"
		       : engine->read_only ? "the mount is read-only"
					   : "there is no local copy to repair it from; write the file again",
		       "the cold copy is damaged: %s", cause.text);
	return 0;
}

int scrub_content(const struct scrub *scrub, uint64_t id, struct error *err)
{
	struct content content;
	int r = index_get_content(scrub->engine->index, id, &content);
	if (r < 0)
		return r == -ENOENT ? 0 : error_sys(err, r, "cannot read the index");
	bool local = scrub_wants_local(&content), cold = scrub_wants_cold(scrub, &content);
	scrub->progress->files += local || cold;
	if (local)
		r = scrub_local(scrub, &content, err);
	if (cold && r == 0)
		r = scrub_cold(scrub, &content, err);
	if (r < 0 && r != OUTDATED) /* What has changed meanwhile was checked as it was copied, or is new. */
		return r;
	err->text[0] = '\0';
	return scrub->engine->stopping || !scrub->progress->report(scrub->progress) ? -ECANCELED : 0;
}

static bool scrub_collect(void *page, uint64_t id, uint64_t stamp)
{
	return g_array_append_val(page, id)->len < PAGE_CONTENTS;
}

int scrub_drive(const struct scrub *scrub, unsigned number, uint64_t *place, struct error *err)
{
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	do {
		g_array_set_size(page, 0);
		if (index_scan_residents(scrub->engine->index, number, *place, scrub_collect, page) < 0)
			return error_sys(err, -EIO, "cannot read the index");
		for (unsigned i = 0; i < page->len; i++) {
			uint64_t id = g_array_index(page, uint64_t, i);
			struct content
				content; /* All the parts of a partial copy are checked together, once. */
			if (index_get_content(scrub->engine->index, id, &content) < 0 ||
			    content.copy.drive == number)
				TRY(scrub_content(scrub, id, err));
			*place = index_resident_place(id);
		}
	} while (page->len == PAGE_CONTENTS);
	return 0;
}

static int scrub_count(void *arg, const struct inode *inode, const struct content *content)
{
	const struct scrub *scrub = ((struct scrub_walk *)arg)->scrub;
	unsigned copies = scrub_wants_local(content) + scrub_wants_cold(scrub, content);
	scrub->progress->total_files += copies > 0;
	scrub->progress->total_bytes += copies * content->size_bytes;
	return 0;
}

static int scrub_visit(void *arg, const struct inode *inode, const struct content *content)
{
	struct scrub_walk *walk = arg;
	return scrub_content(walk->scrub, content->id, walk->err);
}

/* Flash alone needs no walk, which would list the whole cold tier. */
static int scrub_flash(const struct scrub *scrub, struct error *err)
{
	struct totals totals = index_totals(scrub->engine->index);
	scrub->progress->total_files += totals.tier[TIER_HOT].files + totals.tier[TIER_WARM].files;
	scrub->progress->total_bytes += totals.tier[TIER_HOT].used_bytes + totals.tier[TIER_WARM].used_bytes;
	for (int failing = 0; failing < 2; failing++) /* Those come last, as they end it. */
		FOR_EACH_DRIVE (drive, scrub->engine)
			if (health_drive_is_failing(drive, NULL) == failing)
				TRY(scrub_drive(scrub, drive->number, &(uint64_t){0}, err));
	return 0;
}

int scrub_run(const struct scrub *scrub, const GArray *inodes, struct error *err)
{
	struct scrub_walk walk = {scrub, err};
	for (unsigned i = 0; i < inodes->len; i++) {
		uint64_t ino = g_array_index(inodes, uint64_t, i);
		if (ino == ROOT_INO && !scrub->cold)
			return scrub_flash(scrub, err);
	}
	for (int counted = 0; counted < 2; counted++)
		for (unsigned i = 0; i < inodes->len; i++)
			TRY(walk_files(scrub->engine, g_array_index(inodes, uint64_t, i),
				       counted ? scrub_visit : scrub_count, &walk, scrub->progress, err));
	return 0;
}
