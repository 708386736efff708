function tree(depth) { return depth ? { left: tree(depth - 1), right: tree(depth - 1) } : {}; }
function size(node) { return node.left ? 1 + size(node.left) + size(node.right) : 1; }
function counter() { var n = 0; return function (step) { return n = (n * 31 + step) & 0xffff; }; }

var next = counter(), grid = [], sum = 0;
for (var i = 0; i < 40000; i++)
    grid.push(Math.sqrt(next(i)) / 7);
for (var round = 0; round < 8; round++) {
    for (i = 1; i < grid.length - 1; i++)
        grid[i] = grid[i] > 20 ? (grid[i - 1] + grid[i + 1]) / 2 : grid[i] + i % 3;
    sum += size(tree(12));
}
print(sum, grid.slice(0, 9000).sort(function (a, b) { return a - b; }).join());
