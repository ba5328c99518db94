/* connection: one client that gives commands, and the framing of protocol.h's messages. */
#pragma once

#include "engine/caller.h"
#include "filesystem.h"

/* Carries out the commands that come over one connection, until it ends. `user` is NULL for an operator. */
void connection_serve(struct filesystem *fs, int client, const struct caller *user);
