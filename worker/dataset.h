/* The model's inputs and outputs as text, for train/. */
#pragma once

#include "worker/subject.h"

/* Appends a line of JSON for each sampled function, and adds their number to @lines. */
bool pfx_write_features(const PfxSubject *subject, GString *text, size_t *lines, GError **error);
