/* Random writes, reads, scans and deletions. With the argument 1, keys have several values. */
#include <lmdb.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    unsigned flags = argc > 1 && argv[1][0] == '1' ? MDB_DUPSORT : 0;
    MDB_env *environment;
    MDB_txn *transaction;
    MDB_cursor *cursor;
    MDB_dbi table;

    if (mdb_env_create(&environment) || mdb_env_set_mapsize(environment, 1 << 30) ||
        mdb_env_open(environment, ".", MDB_NOSYNC | MDB_WRITEMAP, 0600))
        return 1;
    for (int round = 0; round < 200; round++) {
        if (mdb_txn_begin(environment, NULL, 0, &transaction) ||
            mdb_dbi_open(transaction, NULL, flags, &table) ||
            mdb_cursor_open(transaction, table, &cursor))
            return 1;
        for (int i = 0; i < 3000; i++) {
            char name[16], text[64] = "";
            MDB_val key = { snprintf(name, sizeof name, "%lx", random() % 30000), name };
            MDB_val value = { 8 + random() % 56, text };

            if (i % 4 < 2)
                mdb_put(transaction, table, &key, &value, 0);
            else if (i % 4 == 2 && round % 50 > 20)
                mdb_del(transaction, table, &key, NULL);
            else if (mdb_cursor_get(cursor, &key, &value, MDB_SET_RANGE) == 0)
                for (int step = 0; step < 5; step++)
                    mdb_cursor_get(cursor, &key, &value, round % 3 ? MDB_NEXT : MDB_PREV);
        }
        if (mdb_txn_commit(transaction))
            return 1;
    }
    return 0;
}
