var records = JSON.parse(read(scriptArgs[0])).slice(0, 6000), cities = {};

function City(name) { this.name = name; this.total = 0; this.words = []; }
City.prototype.add = function (record) {
    this.total += record.price;
    this.words = this.words.concat(record.note.split(/[ .!]+/)).slice(-20);
};

records.forEach(function (record) {
    var key = record.city.toUpperCase();
    try {
        if (!record.active)
            throw new Error("inactive " + record.id);
        (cities[key] || (cities[key] = new City(key))).add(record);
    } catch (error) {
        record.name = error.message.replace(/(\w+) (\d+)/, "$2: $1");
    }
});
print(JSON.stringify(Object.keys(cities).sort().map(function (key) {
    return [cities[key].total.toFixed(2), cities[key].words.join("-")];
})));
