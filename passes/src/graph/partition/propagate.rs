//! Gives every value a sharding to aim for, by spreading the annotated ones along the factors of each operation.
//!
//! An axis cuts a tensor at most once, so it matters which annotation arrives first. Dimensions that are tied together
//! form a *family*, and families spread one at a time: first the one that cuts the most bytes for each byte that was
//! handed in sharded. So a small batch of tokens decides how activations are cut, and sharded weights do not.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;
use xlac_ir::graph::{Annotation, Constraint, Graph, Node, Op, Placement, Sharding, Value};

use super::rule::Rule;

/// For the values of a graph and of all that are nested in it. A graph that is used twice is sharded alike both times.
#[derive(Default)]
pub struct Shardings {
    first_variable: FxHashMap<*const Graph, usize>,
    variables: Vec<Variable>,
}

struct Variable {
    constraint: Constraint,
    bytes: i64,
    /// Where its dimensions start among those of all variables.
    first_dim: usize,
    /// It is an argument of the program, or comes out of a manual region.
    is_given: bool,
    links: Vec<usize>,
}

/// A rule, and the variable of each of its tensors.
struct Link {
    rule: Rule,
    variables: Vec<usize>,
}

#[derive(Default)]
struct Propagator {
    shardings: Shardings,
    links: Vec<Link>,
    /// For each dimension: whether its axes spread. An annotated one waits for its family's turn.
    spreads: Vec<bool>,
}

impl Shardings {
    pub fn of(&self, graph: &Graph, value: Value) -> &Sharding {
        &self.variables[self.variable(graph, value)].constraint.sharding
    }

    /// Only an annotated value is ever unreduced.
    pub fn placement(&self, graph: &Graph, value: Value) -> Placement {
        self.variables[self.variable(graph, value)].constraint.placement()
    }

    fn variable(&self, graph: &Graph, value: Value) -> usize {
        self.first_variable[&std::ptr::from_ref(graph)] + value.index()
    }
}

pub fn propagate(graph: &Graph) -> Shardings {
    let mut propagator = Propagator::default();
    propagator.add_graph(graph);
    for parameter in graph.parameters() {
        propagator.shardings.variables[parameter.index()].constraint.open.fill(false);
    }
    for family in propagator.families() {
        propagator.spread(&family);
    }
    propagator.shardings
}

impl Propagator {
    fn add_graph(&mut self, graph: &Graph) {
        let first = self.shardings.variables.len();
        if self.shardings.first_variable.contains_key(&std::ptr::from_ref(graph)) {
            return;
        }
        self.shardings.first_variable.insert(graph, first);
        (0..graph.value_count()).for_each(|index| self.add_variable(graph, Value::new(index)));
        for node in graph.nodes() {
            if node.op == Op::Barrier {
                for (&operand, result) in node.operands.iter().zip(&node.results) {
                    let variables = vec![first + operand.index(), first + result.index()];
                    self.link(Rule::alike(2, graph.dims(operand)), variables);
                }
            } else if node.op.subgraphs().is_empty() {
                let variables = node.operands.iter().chain(&node.results).map(|value| first + value.index());
                self.link(Rule::of(graph, node), variables.collect());
            } else {
                self.add_control_flow(graph, node);
            }
        }
    }

    fn add_variable(&mut self, graph: &Graph, value: Value) {
        let annotation = |value: Value| match &graph.definition(value).op {
            Op::Shard(annotation) => Some(&**annotation),
            _ => None,
        };
        let (ty, first_dim) = (graph.ty(value), self.spreads.len());
        let (constraint, is_given) = match annotation(value) {
            Some(Annotation::Constrain(constraint)) => (
                constraint.clone(),
                matches!(annotation(graph.definition(value).operands[0]), Some(Annotation::Join(_))),
            ),
            _ => (Constraint::blank(ty.rank(), true), false),
        };
        self.spreads.extend(constraint.sharding.0.iter().map(Vec::is_empty));
        self.shardings.variables.push(Variable {
            constraint,
            bytes: ty.bytes(),
            first_dim,
            is_given,
            links: Vec::new(),
        });
    }

    /// Ties operands to the parameters of the nested graphs, results to their results, and a loop's state to itself.
    fn add_control_flow(&mut self, graph: &Graph, node: &Node) {
        let nested = node.op.subgraphs();
        nested.iter().for_each(|inner| self.add_graph(inner));
        let mut tie = |places: Vec<(&Graph, Value)>| {
            let variables = places.iter().map(|&(graph, value)| self.shardings.variable(graph, value)).collect();
            self.link(Rule::alike(places.len(), places[0].0.dims(places[0].1)), variables);
        };
        let arguments = &node.operands[node.operands.len() - nested[0].parameters().len()..];
        for (slot, &argument) in arguments.iter().enumerate() {
            tie(nested.iter().map(|&inner| (inner, inner.parameters()[slot])).chain([(graph, argument)]).collect());
        }
        for (slot, &result) in node.results.iter().enumerate() {
            let inside = match &node.op {
                Op::While(inner) => {
                    vec![(&inner.body, inner.body.parameters()[slot]), (&inner.body, inner.body.results[slot])]
                }
                _ => nested.iter().map(|&inner| (inner, inner.results[slot])).collect(),
            };
            tie([inside, vec![(graph, result)]].concat());
        }
    }

    fn link(&mut self, rule: Rule, variables: Vec<usize>) {
        if !rule.factors.is_empty() && variables.len() > 1 {
            variables.iter().for_each(|&variable| self.shardings.variables[variable].links.push(self.links.len()));
            self.links.push(Link { rule, variables });
        }
    }

    /// The annotated dimensions of each family, as pairs of a variable and a dimension, in the order of spreading.
    fn families(&self) -> Vec<Vec<(usize, usize)>> {
        let variables = &self.shardings.variables;
        let mut kin = Kinship((0..self.spreads.len()).collect());
        for Link { rule, variables: linked } in &self.links {
            let mut first = vec![None; rule.factors.len()];
            for (dims, &variable) in rule.tensors.iter().zip(linked) {
                for (id, factors) in
                    (variables[variable].first_dim..).zip(dims).filter(|(_, factors)| !factors.is_empty())
                {
                    kin.unite(id, *first[factors[0]].get_or_insert(id));
                }
            }
        }

        #[derive(Default)]
        struct Family {
            bytes: f64,
            given_bytes: f64,
            annotated: Vec<(usize, usize)>,
        }
        let mut families = BTreeMap::<usize, Family>::new();
        for (number, variable) in variables.iter().enumerate() {
            for (dim, axes) in variable.constraint.sharding.0.iter().enumerate() {
                let family = families.entry(kin.root(variable.first_dim + dim)).or_default();
                family.bytes += variable.bytes as f64;
                if !axes.is_empty() {
                    family.annotated.push((number, dim));
                    family.given_bytes += if variable.is_given { variable.bytes as f64 } else { 0.0 };
                }
            }
        }
        let mut families: Vec<_> = families.into_values().filter(|family| !family.annotated.is_empty()).collect();
        let reach = |family: &Family| family.bytes / family.given_bytes.max(1.0);
        families.sort_by(|a, b| reach(b).total_cmp(&reach(a)));
        families.into_iter().map(|family| family.annotated).collect()
    }

    fn spread(&mut self, annotated: &[(usize, usize)]) {
        let mut changed = VecDeque::new();
        for &(variable, dim) in annotated {
            self.spreads[self.shardings.variables[variable].first_dim + dim] = true;
            changed.push_back(variable);
        }
        while let Some(variable) = changed.pop_front() {
            for link in self.shardings.variables[variable].links.clone() {
                changed.extend(self.visit(link));
            }
        }
    }

    /// Offers every tensor of a link the finest cut that any of them has for each factor. Gives those that took it.
    fn visit(&mut self, link: usize) -> Vec<usize> {
        let Link { rule, variables } = &self.links[link];
        let mut cuts = vec![Vec::new(); rule.factors.len()];
        for (tensor, &variable) in variables.iter().enumerate() {
            let Variable { constraint, first_dim, .. } = &self.shardings.variables[variable];
            let spreading = constraint.sharding.0.iter().enumerate().filter(|(dim, _)| self.spreads[first_dim + dim]);
            for (factor, axes) in spreading.flat_map(|(dim, axes)| rule.distribute(tensor, dim, axes)) {
                if axes.starts_with(&cuts[factor]) {
                    cuts[factor] = axes.to_vec();
                }
            }
        }
        let takes = |&(tensor, &variable): &(usize, &usize)| {
            refine(&mut self.shardings.variables[variable].constraint, &rule.sharding(tensor, &cuts))
        };
        variables.iter().enumerate().filter(takes).map(|(_, &variable)| variable).collect()
    }
}

/// Adds the axes of `offer` that go on from the constraint's own and that it allows. Says whether there were any.
fn refine(Constraint { sharding, unreduced, open, replicated }: &mut Constraint, offer: &Sharding) -> bool {
    let before = sharding.axes().count();
    for (dim, offered) in offer.0.iter().enumerate().filter(|(dim, _)| open[*dim]) {
        for &axis in offered.strip_prefix(&sharding.0[dim][..]).unwrap_or_default() {
            if !sharding.admits(axis)
                || !replicated.iter().chain(&*unreduced).all(|other| other.is_independent_of(axis))
            {
                break;
            }
            sharding.0[dim].push(axis);
        }
    }
    sharding.axes().count() > before
}

/// Disjoint sets: each element names another of its set, and the root names itself.
struct Kinship(Vec<usize>);

impl Kinship {
    fn root(&mut self, mut element: usize) -> usize {
        while self.0[element] != element {
            self.0[element] = self.0[self.0[element]];
            element = self.0[element];
        }
        element
    }

    fn unite(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        self.0[a.max(b)] = a.min(b);
    }
}
