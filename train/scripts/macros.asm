%define scaled(value, by) ((value) * (by) + 3)
%macro step 2
%%again:
    mov rax, [rbx + scaled(%1, 8)]
%if %1 % 3
    add %2, rax
%else
    imul %2, [rel table + %1]
%endif
    jnz %%again
%endmacro

table: times 100 dq 1.5
%assign i 0
%rep 12000
    step i, rcx
%assign i i + 1
%endrep
