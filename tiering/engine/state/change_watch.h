/* change_watch: tells a long operation what has changed under it. Everything here needs a transaction. */
#pragma once

#include "engine/core/engine.h"

enum change_kind {
	CHANGE_QUEUED, /* The key was queued for write-back. */
	CHANGE_COLD, /* The key's cold record has changed, so a listing under way may be out of date there. */
};

struct change_watch {
	enum change_kind kind;
	const char *prefix;
	void (*changed)(void *arg, const char *key);
	void *arg;
};

struct change_watches *change_watches_new(void);

void change_watch_add(struct engine *engine, struct change_watch *watch);
void change_watch_remove(struct engine *engine, struct change_watch *watch);
void change_watch_note(struct engine *engine, enum change_kind kind, const char *key);
