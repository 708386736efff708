#include "jit/loops.h"

#include <llvm/Analysis/AssumptionCache.h>
#include <llvm/Analysis/BlockFrequencyInfo.h>
#include <llvm/Analysis/BranchProbabilityInfo.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/ProfileSummaryInfo.h>
#include <llvm/Analysis/ScalarEvolution.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/Module.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/SSAUpdater.h>

using namespace llvm;

struct PfxLoops {
    explicit PfxLoops(Function &body)
        : dominators(body), nest(dominators), probabilities(body, nest, nullptr, &dominators),
          frequencies(body, probabilities, nest),
          known_library(Triple(body.getParent()->getTargetTriple())), library(known_library),
          assumptions(body), evolution(body, library, assumptions, dominators, nest) {}

    DominatorTree dominators;
    LoopInfo nest;
    BranchProbabilityInfo probabilities;
    BlockFrequencyInfo frequencies;
    TargetLibraryInfoImpl known_library;
    TargetLibraryInfo library;
    AssumptionCache assumptions;
    ScalarEvolution evolution;
};

PfxLoops *pfx_llvm_loops_new(LLVMValueRef function) {
    return new PfxLoops(*unwrap<Function>(function));
}

void pfx_llvm_loops_free(PfxLoops *loops) {
    delete loops;
}

double pfx_llvm_block_frequency(const PfxLoops *loops, LLVMBasicBlockRef block) {
    return static_cast<double>(loops->frequencies.getBlockFreq(unwrap(block)).getFrequency()) /
           static_cast<double>(loops->frequencies.getEntryFreq().getFrequency());
}

double pfx_llvm_edge_frequency(const PfxLoops *loops, LLVMBasicBlockRef from,
                               LLVMBasicBlockRef to) {
    return pfx_llvm_block_frequency(loops, from) *
           loops->probabilities.getEdgeProbability(unwrap(from), unwrap(to)).getNumerator() /
           BranchProbability::getDenominator();
}

unsigned pfx_llvm_loop_depth(const PfxLoops *loops, LLVMBasicBlockRef block) {
    return loops->nest.getLoopDepth(unwrap(block));
}

bool pfx_llvm_loop_contains(const PfxLoops *loops, LLVMBasicBlockRef header,
                            LLVMBasicBlockRef block) {
    return loops->nest[unwrap(header)]->contains(unwrap(block));
}

unsigned pfx_llvm_max_trips(PfxLoops *loops, LLVMBasicBlockRef header) {
    return loops->nest.isLoopHeader(unwrap(header))
               ? loops->evolution.getSmallConstantMaxTripCount(loops->nest[unwrap(header)])
               : 0;
}

uint64_t pfx_llvm_entry_count(LLVMValueRef function) {
    auto count = unwrap<Function>(function)->getEntryCount();
    return count ? count->getCount() : 0;
}

LLVMBasicBlockRef pfx_llvm_split_edges(LLVMBasicBlockRef *sources, size_t count,
                                       LLVMBasicBlockRef target) {
    return wrap(SplitBlockPredecessors(
        unwrap(target), ArrayRef(reinterpret_cast<BasicBlock **>(sources), count), ""));
}

void pfx_llvm_erase_unreachable_blocks(LLVMValueRef function) {
    EliminateUnreachableBlocks(*unwrap<Function>(function));
}

void pfx_llvm_add_definition(LLVMValueRef instruction, LLVMBasicBlockRef block,
                             LLVMValueRef value) {
    auto *first = unwrap<Instruction>(instruction);
    SmallVector<Use *> uses(make_pointer_range(first->uses()));
    SSAUpdater updater;

    updater.Initialize(first->getType(), "");
    updater.AddAvailableValue(first->getParent(), first);
    updater.AddAvailableValue(unwrap(block), unwrap(value));
    for (Use *use : uses)
        updater.RewriteUseAfterInsertions(*use);
}

LLVMValueRef pfx_llvm_clone_function(LLVMValueRef function, LLVMValueRef *tables,
                                     LLVMValueRef *copies, size_t count) {
    ValueToValueMapTy map;

    for (size_t i = 0; i < count; i++)
        map[unwrap(tables[i])] = unwrap(copies[i]);
    Function *clone = CloneFunction(unwrap<Function>(function), map);
    for (size_t i = 0; i < count; i++)
        unwrap<GlobalVariable>(copies[i])->setInitializer(
            MapValue(unwrap<GlobalVariable>(tables[i])->getInitializer(), map));
    return wrap(clone);
}

LLVMErrorRef pfx_llvm_run_on_functions(LLVMValueRef *functions, size_t count, const char *passes,
                                       LLVMTargetMachineRef machine) {
    LoopAnalysisManager of_loops;
    FunctionAnalysisManager of_functions;
    CGSCCAnalysisManager of_components;
    ModuleAnalysisManager of_modules;
    PassBuilder builder(reinterpret_cast<TargetMachine *>(machine));
    FunctionPassManager manager;

    builder.registerLoopAnalyses(of_loops);
    builder.registerFunctionAnalyses(of_functions);
    builder.registerModuleAnalyses(of_modules);
    builder.crossRegisterProxies(of_loops, of_functions, of_components, of_modules);
    if (Error failure = builder.parsePassPipeline(manager, passes))
        return wrap(std::move(failure));
    of_modules.getResult<ProfileSummaryAnalysis>(*unwrap<Function>(functions[0])->getParent());
    for (size_t i = 0; i < count; i++)
        manager.run(*unwrap<Function>(functions[i]), of_functions);
    return nullptr;
}
