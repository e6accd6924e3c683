// Keeps stock, with containers, virtual calls and exceptions.
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

struct Item {
    std::string name;
    int count;
};

class Inventory {
  public:
    Item &find(const std::string &name) {
        for (Item &item : items)
            if (item.name == name) return item;
        throw std::out_of_range("no " + name);
    }
    void add(const std::string &name) { items.push_back({name, 0}); }
    void print() const {
        for (const Item &item : items) std::printf("%s: %d\n", item.name.c_str(), item.count);
    }

  private:
    std::vector<Item> items;
};

struct Order {
    Order(const char *name, int count) : name(name), count(count) {}
    virtual ~Order() = default;
    virtual void apply(Inventory &inventory) const = 0;
    std::string name;
    int count;
};

struct Delivery : Order {
    using Order::Order;
    void apply(Inventory &inventory) const override { inventory.find(name).count += count; }
};

struct Sale : Order {
    using Order::Order;
    void apply(Inventory &inventory) const override {
        Item &item = inventory.find(name);
        if (item.count < count) throw std::runtime_error("too few of " + name);
        item.count -= count;
    }
};

static Inventory stock;

int main() {
    stock.add("bolt");
    stock.add("nut");
    std::vector<std::unique_ptr<Order>> orders;
    orders.push_back(std::make_unique<Delivery>("bolt", 12));
    orders.push_back(std::make_unique<Sale>("bolt", 5));
    orders.push_back(std::make_unique<Sale>("nut", 1));
    orders.push_back(std::make_unique<Delivery>("washer", 3));
    for (const auto &order : orders) {
        try {
            order->apply(stock);
        } catch (const std::exception &error) {
            std::printf("refused: %s\n", error.what());
        }
    }
    stock.print();
}
