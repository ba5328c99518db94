/* control: the worker's side of protocol.h. */
#pragma once

#include "fs/filesystem.h"

int control_open(struct filesystem *fs, struct error *err);
void control_start(struct filesystem *fs);
/* Cancels the orders under way, and waits for them. Call it after tiers_stop(). */
void control_close(struct filesystem *fs);

bool control_allows(uint32_t uid);
/* The caller frees it. */
char *control_socket_path(const struct filesystem *fs);

/* Carries out the orders that come over one connection, until it ends. */
void orders_serve(struct filesystem *fs, int client);
/* Answers the question that an extended attribute's name asks. The caller frees the text. */
int questions_answer(struct filesystem *fs, uint64_t ino, const char *name, uint32_t uid, char **ret);
/* The object of `tierfs status`, with what that user may see. */
json_t *questions_status(struct filesystem *fs, uint32_t uid);
/* No process has this uid, so it sees no names. */
#define CONTROL_NOBODY UINT32_MAX
