/* Takes new code from the store's evidence into a process: compile, reserve, link, load. */
#pragma once

#include "daemon/tuner/agent.h"
#include "daemon/tuner/counters.h"

/* Code that a process has mapped. Nothing runs it until a burst, a trial or a keep. */
typedef struct {
    uint32_t id;
    Pfx__Object *object;
    PfxCounterReader *counters; /* For counting code. */
    double compile_seconds;
} PfxLoadedImage;

void pfx_loaded_image_free(PfxLoadedImage *image);

/* Takes over @image, which is NULL if there is a @failure. */
typedef void PfxBuildDone(PfxLoadedImage *image, const char *failure, void *data);

/* Takes over @request. Calls @done once, unless the agent's connection closes first. */
void pfx_build(PfxAgent *agent, Pfx__Compile *request, PfxBuildDone *done, void *data);
void pfx_build_cancel(PfxAgent *agent);
