/* A Valgrind tool that simulates a CPU's branch records. It follows the exact trace, cuts it into
 * runs of 32 taken branches, and picks one in --one-in of them. It prints how often the picked runs
 * passed each instruction of the executable, by file offset. Run it with --vex-guest-chase=no. */
#include <pub_tool_basics.h>

#include <pub_tool_aspacemgr.h>
#include <pub_tool_clientstate.h>
#include <pub_tool_libcbase.h>
#include <pub_tool_libcprint.h>
#include <pub_tool_mallocfree.h>
#include <pub_tool_options.h>
#include <pub_tool_tooliface.h>

enum { LOG2_RECORD_LENGTH = 5, MAX_INSTRUCTIONS = 100 };

/* Instructions with no branch before the last. */
typedef struct Piece {
    struct Piece *next;
    ULong passes;
    Int count;
    Addr addresses[MAX_INSTRUCTIONS];
} Piece;

static Piece *pieces;
static ULong taken_branches;
static Long one_in = 1;

static IRExpr *number(ULong value) {
    return IRExpr_Const(IRConst_U64(value));
}

static IRExpr *computed(IRSB *out, IRExpr *value) {
    IRTemp temporary = newIRTemp(out->tyenv, typeOfIRExpr(out->tyenv, value));

    addStmtToIRSB(out, IRStmt_WrTmp(temporary, value));
    return IRExpr_RdTmp(temporary);
}

static IRExpr *loaded(IRSB *out, const ULong *counter) {
    return computed(out, IRExpr_Load(Iend_LE, Ity_I64, number((Addr)counter)));
}

static void count_if(IRSB *out, ULong *counter, IRExpr *condition) {
    IRExpr *step = computed(out, IRExpr_Unop(Iop_1Uto64, condition));
    IRExpr *sum = computed(out, IRExpr_Binop(Iop_Add64, loaded(out, counter), step));

    addStmtToIRSB(out, IRStmt_Store(Iend_LE, number((Addr)counter), sum));
}

/* Multiples of the golden ratio pick runs evenly, and in step with no loop. */
static Piece *start_piece(IRSB *out) {
    Piece *piece = VG_(calloc)("piece", 1, sizeof *piece);
    IRExpr *shift = IRExpr_Const(IRConst_U8(LOG2_RECORD_LENGTH));
    IRExpr *run = computed(out, IRExpr_Binop(Iop_Shr64, loaded(out, &taken_branches), shift));
    IRExpr *lot = computed(out, IRExpr_Binop(Iop_Mul64, run, number(0x9e3779b97f4a7c15)));

    count_if(out, &piece->passes,
             computed(out, IRExpr_Binop(Iop_CmpLE64U, lot, number(~0ULL / one_in))));
    piece->next = pieces;
    return pieces = piece;
}

static IRSB *instrument(VgCallbackClosure *closure, IRSB *in, const VexGuestLayout *layout,
                        const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word,
                        IRType host_word) {
    IRSB *out = deepCopyIRSBExceptStmts(in);
    Piece *piece = NULL;
    Addr following = 0;

    for (Int i = 0; i < in->stmts_used; i++) {
        IRStmt *statement = in->stmts[i];

        if (statement->tag == Ist_Exit && following && statement->Ist.Exit.jk == Ijk_Boring) {
            if (statement->Ist.Exit.dst->Ico.U64 != following)
                count_if(out, &taken_branches, statement->Ist.Exit.guard);
            piece = NULL;
        }
        addStmtToIRSB(out, statement);
        if (statement->tag == Ist_IMark) {
            if (!piece || piece->count == MAX_INSTRUCTIONS)
                piece = start_piece(out);
            piece->addresses[piece->count++] = statement->Ist.IMark.addr;
            following = statement->Ist.IMark.addr + statement->Ist.IMark.len;
        }
    }
    count_if(out, &taken_branches,
             computed(out, IRExpr_Binop(Iop_CmpNE64, in->next, number(following))));
    return out;
}

static void report(Int exit_code) {
    VG_(printf)("records %llu\n", (taken_branches >> LOG2_RECORD_LENGTH) / one_in);
    for (const Piece *piece = pieces; piece; piece = piece->next) {
        const NSegment *mapping = VG_(am_find_nsegment)(piece->addresses[0]);
        const HChar *file = mapping ? VG_(am_get_filename)(mapping) : NULL;

        if (piece->passes && file && VG_(strcmp)(file, VG_(args_the_exename)) == 0)
            for (Int i = 0; i < piece->count; i++)
                VG_(printf)("%llu %llu\n",
                            piece->addresses[i] - mapping->start + (ULong)mapping->offset,
                            piece->passes);
    }
}

static Bool take_option(const HChar *option) {
    return VG_BINT_CLO(option, "--one-in", one_in, 1, 1LL << 40);
}

static void print_usage(void) {
    VG_(printf)("    --one-in=N    record one run of branches in N\n");
}

static void do_nothing(void) {}

static void set_up(void) {
    VG_(details_name)("branches");
    VG_(details_description)("simulated branch records");
    VG_(details_copyright_author)("Part of Profix.");
    VG_(details_bug_reports_to)("Profix");
    VG_(basic_tool_funcs)(do_nothing, instrument, report);
    VG_(needs_command_line_options)(take_option, print_usage, do_nothing);
}

VG_DETERMINE_INTERFACE_VERSION(set_up)
