/* connection: one client of the control socket, and the framing of protocol.h's messages. */
#pragma once

#include "filesystem.h"

/* Carries out the commands that come over one connection, until it ends. */
void connection_serve(struct filesystem *fs, int client);
