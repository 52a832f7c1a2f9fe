// Renders chat templates for the tests.
//
// The input is any number of cases, each a section, messages and arguments. The output has two
// fields for each: "text", "error" or "usage", then the text or the message. A field is its length,
// a newline and its bytes. With any argument, it lists what the evaluator knows instead.

#include <iostream>
#include <string>
#include <string_view>

#include "../../core/runtime/text/template/syntax.h"
#include "trtmc/error.h"
#include "trtmc/text/chat_template.h"

namespace {

bool read_field(std::string& field) {
  std::size_t size = 0;
  if (!(std::cin >> size)) return false;
  std::cin.ignore();
  field = std::string(size, '\0');
  return static_cast<bool>(std::cin.read(field.data(), static_cast<std::streamsize>(size)));
}

void write_result(std::string_view kind, std::string_view text) {
  std::cout << kind.size() << '\n' << kind << text.size() << '\n' << text << std::flush;
}

void list_names() {
  using namespace trtmc::jinja;
  const std::pair<std::string_view, Builtins> tables[] = {
      {"filter", scalar_filters()}, {"filter", sequence_filters()}, {"test", tests()},
      {"global", globals()},        {"method", string_methods()},   {"method", list_methods()},
      {"method", dict_methods()},   {"method", loop_methods()}};
  for (const auto& [kind, builtins] : tables) {
    for (const Builtin& builtin : builtins) std::cout << kind << ' ' << builtin.name << '\n';
  }
  for (const Form& form : forms()) std::cout << "node " << form.tag << '\n';
}

}  // namespace

int main(int argc, char** /*argv*/) {
  if (argc > 1) {
    list_names();
    return 0;
  }
  std::string section;
  std::string messages;
  std::string arguments;
  std::string loaded_section;
  std::optional<trtmc::ChatTemplate> loaded;
  while (read_field(section) && read_field(messages) && read_field(arguments)) {
    try {
      if (!loaded || section != loaded_section) {
        loaded = trtmc::ChatTemplate(section);
        loaded_section = section;
      }
      write_result("text", loaded->render(messages, arguments));
    } catch (const trtmc::UsageError& error) {
      write_result("usage", error.what());
    } catch (const trtmc::Error& error) {
      write_result("error", error.what());
    }
  }
}
