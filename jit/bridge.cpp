#include "jit/bridge.h"

#include <llvm/Analysis/BlockFrequencyInfo.h>
#include <llvm/Analysis/BranchProbabilityInfo.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/ReplaceConstant.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/ProfileData/InstrProfWriter.h>
#include <llvm/Support/VirtualFileSystem.h>
#include <llvm/Transforms/Instrumentation/PGOInstrumentation.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/ModuleUtils.h>
#include <llvm/Transforms/Utils/SampleProfileInference.h>

#include <deque>

using namespace llvm;

struct PfxWatch {
    WeakVH handle;
};

PfxWatch *pfx_llvm_watch(LLVMValueRef value) {
    return new PfxWatch{ unwrap(value) };
}

LLVMValueRef pfx_llvm_unwatch(PfxWatch *watch) {
    Value *value = watch->handle;
    delete watch;
    return wrap(value);
}

struct PfxPins {
    SetVector<GlobalValue *> added;
};

PfxPins *pfx_llvm_pin(LLVMModuleRef module, LLVMValueRef *globals, size_t count) {
    auto *pins = new PfxPins;
    SmallVector<GlobalValue *> by_program;

    pins->added.insert(unwrap<GlobalValue>(globals, count),
                       unwrap<GlobalValue>(globals, count) + count);
    collectUsedGlobalVariables(*unwrap(module), by_program, false);
    collectUsedGlobalVariables(*unwrap(module), by_program, true);
    pins->added.set_subtract(by_program);
    appendToCompilerUsed(*unwrap(module), pins->added.getArrayRef());
    return pins;
}

void pfx_llvm_unpin(LLVMModuleRef module, PfxPins *pins) {
    removeFromUsedLists(*unwrap(module), [pins](Constant *global) {
        return pins->added.contains(dyn_cast<GlobalValue>(global));
    });
    delete pins;
}

void pfx_llvm_suggest_section(LLVMValueRef constant, const char *section) {
    unwrap<GlobalVariable>(constant)->addAttribute("rodata-section", section);
    unwrap<GlobalVariable>(constant)->addAttribute("relro-section", section);
}

LLVMValueRef pfx_llvm_dso_local_equivalent(LLVMValueRef function) {
    return wrap(DSOLocalEquivalent::get(unwrap<GlobalValue>(function)));
}

bool pfx_llvm_is_dso_local(LLVMValueRef global) {
    return unwrap<GlobalValue>(global)->isDSOLocal();
}

void pfx_llvm_set_dso_local(LLVMValueRef global, bool local) {
    unwrap<GlobalValue>(global)->setDSOLocal(local);
}

bool pfx_llvm_is_weak(LLVMValueRef global) {
    return GlobalValue::isInterposableLinkage(unwrap<GlobalValue>(global)->getLinkage());
}

bool pfx_llvm_is_used(LLVMValueRef global) {
    return !unwrap<GlobalValue>(global)->hasZeroLiveUses();
}

bool pfx_llvm_is_address_taken(LLVMValueRef function) {
    return unwrap<Function>(function)->hasAddressTaken();
}

bool pfx_llvm_is_library_function(LLVMValueRef function) {
    const Function *callee = unwrap<Function>(function);
    LibFunc which;
    return TargetLibraryInfoImpl(Triple(callee->getParent()->getTargetTriple()))
        .getLibFunc(*callee, which);
}

bool pfx_llvm_calls_may_vanish(LLVMValueRef function) {
    const Function *callee = unwrap<Function>(function);
    return callee->onlyReadsMemory() ||
           (callee->willReturn() &&
            callee->getMemoryEffects().getWithoutLoc(IRMemLocation::ArgMem).onlyReadsMemory());
}

void pfx_llvm_clear_attributes(LLVMValueRef function) {
    unwrap<Function>(function)->setAttributes({});
}

void pfx_llvm_delete_body(LLVMValueRef function) {
    unwrap<Function>(function)->deleteBody();
}

void pfx_llvm_erase(LLVMValueRef global) {
    unwrap<GlobalValue>(global)->eraseFromParent();
}

void pfx_llvm_keep_flags(LLVMModuleRef module, const char *const *kept) {
    NamedMDNode *flags = unwrap(module)->getOrInsertModuleFlagsMetadata();
    SmallVector<MDNode *> all(flags->operands());

    flags->clearOperands();
    for (; *kept; kept++)
        for (MDNode *flag : all)
            if (cast<MDString>(flag->getOperand(1))->getString() == *kept)
                flags->addOperand(flag);
}

bool pfx_llvm_materialize(LLVMModuleRef module) {
    return !errorToBool(unwrap(module)->materializeAll());
}

void pfx_llvm_expand_expressions_of(LLVMValueRef global) {
    convertUsersOfConstantsToInstructions(unwrap<Constant>(global));
}

void pfx_llvm_replace_uses(LLVMValueRef function, LLVMValueRef replacement, bool keep_calls) {
    unwrap(function)->replaceUsesWithIf(unwrap(replacement), [keep_calls](Use &use) {
        auto *call = dyn_cast<CallBase>(use.getUser());
        return !isa<BlockAddress>(use.getUser()) && !(keep_calls && call && call->isCallee(&use));
    });
}

LLVMValueRef pfx_llvm_add_bypass(LLVMValueRef instruction, LLVMValueRef condition, uint64_t taken,
                                 uint64_t not_taken) {
    auto *bypassed = unwrap<Instruction>(instruction);
    BasicBlock *head = bypassed->getParent();
    Instruction *bypass_end, *usual_end;

    SplitBlockAndInsertIfThenElse(unwrap(condition), bypassed, &bypass_end, &usual_end);
    bypassed->moveBefore(usual_end);
    setProfMetadata(head->getModule(), head->getTerminator(), { taken, not_taken },
                    std::max(taken, not_taken));
    return wrap(bypass_end);
}

bool pfx_llvm_has_only_line_tables(LLVMModuleRef module) {
    return any_of(unwrap(module)->debug_compile_units(), [](const DICompileUnit *unit) {
        return unit->getEmissionKind() == DICompileUnit::LineTablesOnly;
    });
}

const char *pfx_llvm_file_md5(LLVMMetadataRef file, size_t *length) {
    auto checksum = unwrap<DIFile>(file)->getChecksum();
    StringRef md5 = checksum && checksum->Kind == DIFile::CSK_MD5 ? checksum->Value : "";
    *length = md5.size();
    return md5.data();
}

const char *pfx_llvm_location_function(LLVMMetadataRef location, size_t *length) {
    StringRef name = unwrap<DILocation>(location)->getSubprogramLinkageName();
    *length = name.size();
    return name.data();
}

unsigned pfx_llvm_location_discriminator(LLVMMetadataRef location) {
    return unwrap<DILocation>(location)->getDiscriminator();
}

unsigned pfx_llvm_base_discriminator(unsigned discriminator) {
    return DILocation::getBaseDiscriminatorFromDiscriminator(discriminator);
}

unsigned pfx_llvm_duplication_factor(unsigned discriminator) {
    return DILocation::getDuplicationFactorFromDiscriminator(discriminator);
}

void pfx_llvm_estimate_blocks(LLVMValueRef function, PfxBlockEstimate *estimates) {
    Function &body = *unwrap<Function>(function);
    DominatorTree dominators(body);
    LoopInfo loops(dominators);
    BranchProbabilityInfo probabilities(body, loops, nullptr, &dominators);
    BlockFrequencyInfo frequencies(body, probabilities, loops);
    auto entry = static_cast<double>(frequencies.getEntryFreq().getFrequency());

    for (BasicBlock &block : body)
        *estimates++ = { static_cast<double>(frequencies.getBlockFreq(&block).getFrequency()) /
                             entry,
                         loops.getLoopDepth(&block), loops.isLoopHeader(&block) };
}

void pfx_llvm_infer_flow(uint64_t *counts, const bool *known, size_t blocks, const uint32_t *edges,
                         size_t edge_count) {
    FlowFunction flow;
    flow.Blocks.resize(blocks);
    flow.Jumps.resize(edge_count);
    for (size_t i = 0; i < blocks; i++) {
        flow.Blocks[i].Index = i;
        flow.Blocks[i].HasUnknownWeight = !known[i];
        flow.Blocks[i].Weight = known[i] ? counts[i] : 0;
    }
    for (FlowJump &jump : flow.Jumps) {
        jump.Source = *edges++;
        jump.Target = *edges++;
        flow.Blocks[jump.Source].SuccJumps.push_back(&jump);
        flow.Blocks[jump.Target].PredJumps.push_back(&jump);
    }
    applyFlowInference(flow);
    for (size_t i = 0; i < blocks; i++)
        counts[i] = flow.Blocks[i].Flow;
}

struct PfxProfdata {
    std::deque<std::string> names;
    std::vector<NamedInstrProfRecord> records;
};

PfxProfdata *pfx_llvm_profdata_new(void) {
    return new PfxProfdata;
}

void pfx_llvm_profdata_add(PfxProfdata *profdata, const char *name, uint64_t hash,
                           const uint64_t *counters, size_t count) {
    profdata->records.emplace_back(profdata->names.emplace_back(name), hash,
                                   std::vector(counters, counters + count));
}

void pfx_llvm_profdata_add_site(PfxProfdata *profdata, unsigned kind,
                                const uint64_t *values_and_counts, size_t pairs) {
    NamedInstrProfRecord &record = profdata->records.back();
    std::vector<InstrProfValueData> values(pairs);
    for (size_t i = 0; i < pairs; i++)
        values[i] = { values_and_counts[2 * i], values_and_counts[2 * i + 1] };
    record.addValueData(kind, record.getNumValueSites(kind), values, nullptr);
}

LLVMMemoryBufferRef pfx_llvm_profdata_finish(PfxProfdata *profdata) {
    InstrProfWriter writer;
    cantFail(writer.mergeProfileKind(InstrProfKind::IRInstrumentation));
    for (NamedInstrProfRecord &record : profdata->records)
        writer.addRecord(std::move(record), consumeError);
    LLVMMemoryBufferRef buffer = wrap(writer.writeBuffer().release());
    delete profdata;
    return buffer;
}

uint64_t pfx_llvm_profile_name_hash(const char *name) {
    return IndexedInstrProf::ComputeHash(name);
}

size_t pfx_llvm_seen_values(LLVMValueRef site, unsigned kind, PfxSeenValue *values, size_t capacity,
                            uint64_t *total) {
    auto seen = getValueProfDataFromInst(*unwrap<Instruction>(site),
                                         static_cast<InstrProfValueKind>(kind), capacity, *total);

    for (InstrProfValueData it : seen)
        *values++ = { it.Value, it.Count };
    return seen.size();
}

void pfx_llvm_apply_profile(LLVMModuleRef module, LLVMMemoryBufferRef profdata) {
    auto files = makeIntrusiveRefCnt<vfs::InMemoryFileSystem>();
    LoopAnalysisManager loops;
    FunctionAnalysisManager functions;
    CGSCCAnalysisManager components;
    ModuleAnalysisManager modules;
    PassBuilder builder;

    files->addFileNoOwn("/profile", 0, unwrap(profdata)->getMemBufferRef());
    builder.registerModuleAnalyses(modules);
    builder.registerFunctionAnalyses(functions);
    builder.crossRegisterProxies(loops, functions, components, modules);
    PGOInstrumentationUse("/profile", "", false, files).run(*unwrap(module), modules);
}
