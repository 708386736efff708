// Places the plugin's steps in clang's pipeline.
//
// The snapshot must be the IR that -fprofile-generate counts, but no extension point lies there.
// So at the last one before it we run the passes that lead up to that point ourselves, and have
// clang skip its own run of them. With or without -fprofile-use, each then runs exactly once.
#include "jit/plugin/embed.h"

#include "jit/ir.h"

#include <llvm/ADT/StringSet.h>
#include <llvm/IR/Module.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Transforms/IPO/GlobalDCE.h>
#include <llvm/Transforms/IPO/ModuleInliner.h>
#include <llvm/Transforms/IPO/SCCP.h>

using namespace llvm;

namespace {

struct State {
    PfxSnapshot *snapshot = nullptr;
    bool repeating_prefix = false;
};

struct Step : PassInfoMixin<Step> {
    std::function<void(Module &)> action;

    explicit Step(std::function<void(Module &)> step) : action(std::move(step)) {}
    PreservedAnalyses run(Module &module, ModuleAnalysisManager &) const {
        action(module);
        return PreservedAnalyses::none();
    }
};

// Clang leaves the specialising of functions to the link, if that will optimise.
struct Propagation : PassInfoMixin<Propagation> {
    bool may_specialise;

    explicit Propagation(OptimizationLevel level) : may_specialise(!level.isOptimizingForSize()) {}
    PreservedAnalyses run(Module &module, ModuleAnalysisManager &analyses) const {
        return IPSCCPPass(may_specialise && !pfx_ir_is_for_lto(wrap(&module)))
            .run(module, analyses);
    }
};

// Mirrors PassBuilder::buildModuleSimplificationPipeline and addPreInlinerPasses.
void add_pgo_prefix(PassBuilder &builder, ModulePassManager &passes, OptimizationLevel level) {
    const std::string simplify = "simplifycfg<switch-range-to-icmp>";
    const std::string combine = "instcombine<no-verify-fixpoint>";
    passes.addPass(Propagation(level));
    cantFail(builder.parsePassPipeline(passes, "called-value-propagation,globalopt,"
                                               "function<eager-inv>(mem2reg," +
                                                   combine + "," + simplify + ")"));

    InlineParams thresholds;
    thresholds.DefaultThreshold = 75;
    thresholds.HintThreshold = level.isOptimizingForSize() ? 75 : 325;
    ModuleInlinerWrapperPass inliner(thresholds, true,
                                     { ThinOrFullLTOPhase::None, InlinePass::EarlyInliner });
    cantFail(builder.parsePassPipeline(inliner.getPM(),
                                       "function<eager-inv>(sroa<modify-cfg>,early-cse," +
                                           simplify + "," + combine + ")"));
    passes.addPass(std::move(inliner));
    passes.addPass(GlobalDCEPass());
}

const StringSet<> prefix_passes = {
    "IPSCCPPass",      "CalledValuePropagationPass",
    "GlobalOptPass",   "PromotePass",
    "InstCombinePass", "SimplifyCFGPass",
    "GlobalDCEPass",   "ModuleInlinerWrapperPass",
};

} // namespace

extern "C" __attribute__((visibility("default"))) void pfx_register_passes(PassBuilder &builder) {
    auto state = std::make_shared<State>();

    builder.registerPipelineStartEPCallback([](ModulePassManager &passes, OptimizationLevel) {
        passes.addPass(Step([](Module &module) { pfx_forget_loop_locations(wrap(&module)); }));
    });
    builder.registerPipelineEarlySimplificationEPCallback(
        [&builder, state](ModulePassManager &passes, OptimizationLevel level) {
            if (level == OptimizationLevel::O0)
                return;
            add_pgo_prefix(builder, passes, level);
            passes.addPass(Step([state](Module &module) {
                state->snapshot = pfx_snapshot_take(wrap(&module));
                state->repeating_prefix = true;
            }));
        });
    builder.registerOptimizerLastEPCallback([state](ModulePassManager &passes, OptimizationLevel) {
        passes.addPass(Step([state](Module &module) {
            pfx_snapshot_embed(std::exchange(state->snapshot, nullptr), wrap(&module));
        }));
    });

    PassInstrumentationCallbacks &callbacks = *builder.getPassInstrumentationCallbacks();
    callbacks.registerShouldRunOptionalPassCallback([state](StringRef pass, const Any &) {
        return !(state->repeating_prefix && prefix_passes.contains(pass));
    });
    callbacks.registerBeforeNonSkippedPassCallback([state](StringRef pass, const Any &) {
        state->repeating_prefix &= pass != "AlwaysInlinerPass";
    });
}
