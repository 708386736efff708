/* status, top and export. */
#pragma once

#include "daemon/connection.h"

void pfx_answer_query(PfxConnection *connection, const Pfx__Query *query);
