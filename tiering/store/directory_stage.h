/* directory_stage: stage names, where changes are prepared, and how what a crash left there is cleared. */
#pragma once

#include "directory.h"

#define STAGE_KEY STORE_PRIVATE "tmp/"

/* A private name on the same filesystem as a place. Ending it deletes what it holds, if that is safe. */
struct stage {
	struct directory *directory; /* NULL until begun. */
	int fd;
	char name[NAME_MAX + 1];
	char *note_path; /* Only for a stage beside its place: the note that leads `tidy` there. */
};

/* Whether a key's first component is the stage name of any node. Those are never listed or accepted. */
bool stage_is_name(const char *key);
int stage_begin(struct directory *directory, const struct place *place, struct stage *ret);
/* The same, but only in STAGE_KEY. False if no rename leads from there to the place. */
bool stage_begin_private(struct directory *directory, const struct place *place, struct stage *ret);

/* Gives the name under which only these two versions may be deleted. */
int stage_guarded_name(const struct stage *stage, const char *ours, const char *theirs,
		       char ret[NAME_MAX + 1]);
void stage_end(struct stage *stage);
int directory_tidy(struct store *store, struct error *err);
