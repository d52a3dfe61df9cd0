// Shows the signatures to Python, for the passes and for the reference page.
#include "python/convert.h"

namespace ep {

void bind_signatures(py::module_& module) {
  py::class_<Operand>(module, "Operand", py::module_local())
      .def_readonly("name", &Operand::name)
      .def_property_readonly("types", [](const Operand& self) { return text(self.types); })
      .def_property_readonly("optional",
                             [](const Operand& self) { return self.count == Count::Optional; })
      .def_property_readonly("many", [](const Operand& self) { return self.count == Count::Many; })
      .def_property_readonly("role", [](const Operand& self) {
        constexpr const char* kRoles[] = {"data", "shape", "weight", "table", "growing", "length"};
        return kRoles[static_cast<int>(self.role)];
      });
  py::class_<Attribute>(module, "Attribute", py::module_local())
      .def_readonly("name", &Attribute::name)
      .def_property_readonly("type", [](const Attribute& self) { return text(self.type); })
      .def_readonly("required", &Attribute::required)
      .def_readonly("default", &Attribute::otherwise)
      .def_readonly("words", &Attribute::words);
  py::class_<Kind>(module, "Signature", py::module_local())
      .def_readonly("name", &Kind::name)
      .def_readonly("meaning", &Kind::meaning)
      .def_readonly("inputs", &Kind::inputs)
      .def_readonly("outputs", &Kind::outputs)
      .def_readonly("attributes", &Kind::attributes)
      .def_property_readonly("elementwise",
                             [](const Kind& self) { return self.form == Form::Elementwise; })
      .def_property_readonly("fused", [](const Kind& self) { return self.form == Form::Fused; })
      .def_readonly("lasting", &Kind::lasting)
      .def_readonly("takes_epilogue", &Kind::takes_epilogue);
  module.def("signatures", &Kind::all, py::return_value_policy::reference);
}

}  // namespace ep
